// Loads one test file into a case's process, and tells which functions it then called.
#include "module.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "opvet/events.h"
#include "opvet/file_manager.h"
#include "opvet/gtest_main.h"
#include "opvet/host.h"

paddle_api_test::ThreadSafeParam g_custom_param;

namespace opvet {
namespace {

constexpr int kCallers = 8, kFrames = 64;

// The dynamic linker fills a function's slot on its first call, so a changed slot is a trace.
struct Slot {
  const char* name;
  const uintptr_t* place;
  uintptr_t unbound;
};

std::vector<Slot> slots;
std::string path;
uintptr_t base, end;
bool asserted;
thread_local std::string last_throw;

// Fresh memory and addresses differ from run to run, so records of them cannot agree by luck.
void VaryMemory(int run) {
  mallopt(M_PERTURB, ~(0x42 + run % 16) & 0xff);
  [[maybe_unused]] void* volatile heap = malloc(16 * (run + 1) + 4096);
  mmap(nullptr, (run + 1) << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void FindExtent() {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void*) {
        if (path != info->dlpi_name) return 0;
        base = info->dlpi_addr;
        for (int at = 0; at < info->dlpi_phnum; ++at) {
          const auto& part = info->dlpi_phdr[at];
          if (part.p_type == PT_LOAD) end = base + part.p_vaddr + part.p_memsz;
        }
        return 1;
      },
      nullptr);
}

void WatchCalls(void* module) {
  link_map* map = nullptr;
  dlinfo(module, RTLD_DI_LINKMAP, &map);
  uintptr_t table[DT_NUM] = {};
  for (const auto* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) table[entry->d_tag] = entry->d_un.d_ptr;
  }
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(table[DT_SYMTAB]);
  const auto* entries = reinterpret_cast<const Elf64_Rela*>(table[DT_JMPREL]);
  for (size_t at = 0; at < table[DT_PLTRELSZ] / sizeof *entries; ++at) {
    const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entries[at].r_info)];
    const char* name = reinterpret_cast<const char*>(table[DT_STRTAB]) + symbol.st_name;
    auto* place = reinterpret_cast<uintptr_t*>(base + entries[at].r_offset);
    if (!strcmp(name, "_ZN7testing8UnitTest3RunEv")) *place = uintptr_t(&RunSelected);
    slots.push_back({name, place, *place});
    // As in a program, the file's own copy of an inline function wins: a library's copy has no
    // bounds checks, and may be older than its header.
    if (symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
        dlsym(RTLD_DEFAULT, name)) {
      *place = base + symbol.st_value;
    }
  }
}

}  // namespace

Main LoadTests() {
  path = getenv("OPVET_MODULE");
  g_custom_param.set(getenv("OPVET_RESULT_FILE"));
  VaryMemory(atoi(getenv("OPVET_RUN")));
  void* module = dlopen(path.c_str(), getenv("OPVET_CHECK_SYMBOLS") ? RTLD_NOW : RTLD_LAZY);
  if (!module) {
    Emit({"unloadable", dlerror()});
    EndCase();
  }
  FindExtent();
  WatchFiles();
  WatchCalls(module);
  return reinterpret_cast<Main>(dlsym(module, "main"));
}

void FinishCase() {
  std::string called;
  for (const Slot& slot : slots) {
    if (*slot.place != slot.unbound) called.append(slot.name).push_back(' ');
  }
  Emit({"called", called});
  if (asserted) Emit({"asserted"});
  if (!last_throw.empty()) Emit({"thrown", Describe(last_throw)});
  EmitText();
}

// opvet's code and the test file both keep frame pointers.
__attribute__((noinline)) std::string Callers() {
  constexpr int kOwnFrames = 4;
  std::string found;
  auto* frame = static_cast<const uintptr_t*>(__builtin_frame_address(0));
  for (int depth = 0; base && found.size() < kCallers * sizeof base; ++depth) {
    if (const uintptr_t address = frame[1] - 1; base <= address && address < end) {
      found.append(reinterpret_cast<const char*>(&address), sizeof address);
    } else if (!found.empty() || depth == kOwnFrames) {
      break;
    }
    frame = reinterpret_cast<const uintptr_t*>(frame[0]);
  }
  return found;
}

bool IsCalledByTest() {
  void* frames[kFrames];
  Dl_info host, caller;
  dladdr(&base, &host);
  for (int at = 0, count = backtrace(frames, kFrames); at < count; ++at) {
    if (!dladdr(frames[at], &caller)) break;
    if (caller.dli_fbase != host.dli_fbase && !strstr(caller.dli_fname, "c++.so"))
      return path == caller.dli_fname;
  }
  return false;
}

std::string Describe(const std::string& callers) {
  std::string text;
  for (size_t at = 0; at < callers.size(); at += sizeof base) {
    uintptr_t address;
    memcpy(&address, &callers[at], sizeof address);
    char number[24];
    snprintf(number, sizeof number, "%zx ", static_cast<size_t>(address - base));
    text.append(number).append(path).push_back('\n');
  }
  return text;
}

// Every throw in the process comes through here, so that an uncaught one can be given its line.
void Throw(void* error, void* type, void (*destroy)(void*)) asm("__cxa_throw");
void Throw(void* error, void* type, void (*destroy)(void*)) {
  static const auto real = reinterpret_cast<decltype(&Throw)>(dlsym(RTLD_NEXT, "__cxa_throw"));
  void* frames[kFrames];
  last_throw.clear();
  for (int at = 0, count = backtrace(frames, kFrames); at < count; ++at) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(frames[at]) - 1;
    if (base <= address && address < end) {
      last_throw.append(reinterpret_cast<const char*>(&address), sizeof address);
    }
  }
  real(error, type, destroy);
}

int Asserted() {
  asserted = true;
  return 0;
}

void Unsupported(int cut) {
  Emit({"unsupported", std::to_string(cut), Stack()});
  EndCase();
}

void OutOfRange(size_t index, size_t size) {
  Emit({"out-of-range", std::to_string(static_cast<ptrdiff_t>(index)), std::to_string(size)});
  abort();
}

}  // namespace opvet
