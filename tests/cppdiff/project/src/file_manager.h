#error A project's own FileManerger is replaced by opvet's.
