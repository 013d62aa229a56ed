"""What every layer needs: errors, files, paths, processes, progress, seeds and text tables."""
