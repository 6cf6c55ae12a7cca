add_modules_sources(OPTYPE scale DEPENDENCIES shared DISABLE_IN_OPP TRUE)
