"""Files that people write, such as the site file and job files, read so that each problem can name its line."""
