"""Each model as mathematics: the problems that it states, and how it reads their solutions."""
