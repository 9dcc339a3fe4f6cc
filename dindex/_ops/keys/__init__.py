"""Labels of any kind as dense ids."""
