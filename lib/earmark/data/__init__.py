"""From a folder of recordings to a clip table and cached audio. No framework."""
