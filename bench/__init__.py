"""Times tensorferry beside the disk's floor and beside other tools: `python -m bench`."""
