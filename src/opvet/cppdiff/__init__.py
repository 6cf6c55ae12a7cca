"""`opvet diff`: one GoogleTest source, built against several libraries and compared."""
