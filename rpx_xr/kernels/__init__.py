"""Statistics on plain arrays: numpy and scipy only, with every axis documented."""
