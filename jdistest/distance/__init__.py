"""How far apart are two distributions? Tolerant tests and total variation."""
