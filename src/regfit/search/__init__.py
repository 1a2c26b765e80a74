"""Recipes, candidates and their ranking: the search for a variant that fits."""
