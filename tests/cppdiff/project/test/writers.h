#pragma once

#include <ATen/ATen.h>

#include "../src/file_manager.h"

template <typename... Values>
void Write(const Values&... values) {
  paddle_api_test::FileManerger file("any name.txt");
  file.openAppend();
  ((file << values << " "), ...);  // writes
  file.saveFile();
}

inline bool AllInHeader() { return at::arange(1, 1).all(); }  // header helper

int DefinedBeside();
