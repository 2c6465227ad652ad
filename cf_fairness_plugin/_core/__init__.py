"""Arrays, checks of arguments, words and plotting, which every subject uses."""
