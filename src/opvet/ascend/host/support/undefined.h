// linking.py lists the functions that no source defines, each with its symbol and its name.
#pragma once

extern "C" void opvet_undefined_function(const char* name);

#define OPVET_UNDEFINED(number, symbol, name)  \
  void opvet_undefined_##number() asm(symbol); \
  void opvet_undefined_##number() { opvet_undefined_function(name); }
