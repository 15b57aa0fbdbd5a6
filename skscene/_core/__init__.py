"""Private numerical routines, threading and argument validation for all subpackages."""
