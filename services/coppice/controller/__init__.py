"""The controller: watches, decides and applies. It deletes nothing itself."""
