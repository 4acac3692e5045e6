"""`pom fleet report`. `outline` chooses its words, and `text` and `page` lay them out for a terminal and a browser."""
