"""Gathering rows and reducing them in one step."""
