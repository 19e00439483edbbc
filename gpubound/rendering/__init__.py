"""Render result data as text, HTML and plots."""
