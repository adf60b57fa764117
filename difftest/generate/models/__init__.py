"""Models for the importers: the frameworks' own op tests, variations of them, and small compositions."""
