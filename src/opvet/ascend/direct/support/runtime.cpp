// The calls of acl/acl.h. A misuse is a finding, and the call then fails and does nothing.
#include <algorithm>
#include <cstdlib>

#include "acl/acl.h"
#include "heap.h"
#include "opvet/events.h"
#include "streams.h"

namespace opvet::direct {
namespace {

using ascend::Region;
using ascend::RegionOf;
using ascend::Side;
using std::to_string;

// This many bytes of an input are enough to tell which file it came from.
constexpr size_t kHeadBytes = 256;

struct Runtime {
  Streams streams;
  bool has_device = false;
  int32_t device = 0;
  int results = 0;
  std::string last_error;
  std::map<const void*, Site> last_calls;  // The call that made or freed each allocation.
  Site launch = {};
  Timeline* launch_stream = nullptr;
};

// It is made before the program's own objects, which may call it as they start and end.
__attribute__((init_priority(102))) Runtime runtime;

// Returns false, so that a check can end with it.
bool Refuse(Site site, const char* kind, const std::string& text, const void* memory = nullptr) {
  runtime.last_error = site.api + (" " + text);
  ascend::ReportOnHost(site, kind, text.c_str(), runtime.last_calls[RegionOf(memory).data]);
  return false;
}

aclError Status(bool done) { return done ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM; }

bool HasDevice(Site site) {
  return runtime.has_device || Refuse(site, "usage", "comes before any aclrtSetDevice");
}

Timeline* TimelineOf(Site site, void* handle, const std::string& what = "a stream") {
  Timeline* found = runtime.streams.Find(handle);
  if (!found) Refuse(site, "usage", "is given " + what + " that was destroyed, or never created");
  return found;
}

// Starts a task on a stream.
Timeline* Submitted(Site site, aclrtStream handle) {
  Timeline* stream = HasDevice(site) ? TimelineOf(site, handle) : nullptr;
  if (stream) runtime.streams.Submit(*stream);
  return stream;
}

bool IsInBounds(Site site, const void* at, int64_t bytes, bool write) {
  const Region region = RegionOf(at).data ? RegionOf(at) : HeapRegionOf(at);
  const auto refuse = [&](const std::string& text) {
    return Refuse(site, "out-of-bounds", (write ? "writes " : "reads ") + text, at);
  };
  if (!at) return refuse("through a null pointer");
  if (!region.data) return true;
  if (region.freed) return refuse(region.name + std::string(" after it was freed"));
  const int64_t before = region.data - static_cast<const uint8_t*>(at);
  const int64_t after = bytes - before - region.bytes;
  if (before <= 0 && after <= 0) return true;
  return refuse((before > 0 ? to_string(before) + " bytes before the start of "
                            : to_string(after) + " bytes past the end of ") +
                region.name + " (" + to_string(region.bytes) + " bytes)");
}

void WatchHost(Site site, const uint8_t* at, int64_t bytes, bool write) {
  site.api = "The host";
  if (const Region region = RegionOf(at); region.side == Side::kDevice) {
    const std::string verb = write ? "writes " : "reads ";
    Refuse(site, "usage", verb + region.name + ", which only aclrtMemcpy can reach", at);
  } else if (IsInBounds(site, at, bytes, write)) {
    runtime.streams.Access(site, runtime.streams.host, at, bytes, write);
  }
}

void WatchKernel(Site, const uint8_t* at, int64_t bytes, bool write) {
  runtime.streams.Access(runtime.launch, *runtime.launch_stream, at, bytes, write);
}

bool Allocate(Site site, Side side, void** memory, size_t bytes) {
  static const bool is_watching = (ascend::Watch(WatchHost, WatchKernel), true);
  if (side == Side::kDevice && !HasDevice(site)) return false;
  if (!memory) return Refuse(site, "usage", "needs the address of a pointer, and is given null");
  // The runtime refuses this too, and a program that needs no workspace may well ignore that.
  if (!bytes) return Refuse(site, "note", "is asked for 0 bytes, and so fails");
  *memory = ascend::AllocateOn(side, bytes);
  runtime.last_calls[*memory] = {"it was allocated at", site.address};
  return true;
}

bool Free(Site site, Side side, void* memory) {
  if (!memory) return false;
  const Region region = RegionOf(memory);
  const std::string maker = side == Side::kHost ? "aclrtMallocHost" : "aclrtMalloc";
  if (region.data != memory || region.side != side)
    return Refuse(site, "usage", "is given a pointer that " + maker + " did not return", memory);
  if (region.freed) return Refuse(site, "usage", "frees the same memory twice", memory);
  runtime.streams.Access(site, runtime.streams.host, memory, region.bytes, true, "frees");
  ascend::Release(memory);
  runtime.last_calls[memory] = {"it was freed at", site.address};
  return true;
}

// The texts are in the order of aclrtMemcpyKind.
bool HasDirection(Site site, const char* finding, aclrtMemcpyKind given, Side from, Side to) {
  constexpr const char* kNames[] = {"HOST_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_HOST",
                                    "DEVICE_TO_DEVICE"};
  const int real = 2 * (from == Side::kDevice) + (to == Side::kDevice);
  if (given == real || given >= ACL_MEMCPY_DEFAULT) return true;
  return Refuse(site, finding,
                std::string("is told ") + kNames[given] + ", and its pointers say " + kNames[real]);
}

// OPVET_RESULTS is a folder. The file that has a copy's number takes the place of what it copied.
void ReplaceResult(Site site, void* to, size_t bytes) {
  const char* folder = getenv("OPVET_RESULTS");
  const std::string name = "/" + to_string(runtime.results++);
  if (FILE* file = folder ? fopen((folder + name).c_str(), "rb") : nullptr) {
    std::vector<char> content(bytes);
    ascend::CopyBetween(site, to, content.data(), fread(content.data(), 1, bytes, file));
    fclose(file);
  }
}

void TellInput(Site site, const void* from, size_t bytes) {
  std::string head(std::min(bytes, kHeadBytes), 0);
  ascend::CopyBetween(site, head.data(), from, head.size());
  Emit({"to device", to_string(bytes), head});
}

bool Fits(Site site, size_t room, size_t bytes) {
  if (bytes <= room) return true;
  return Refuse(site, "out-of-bounds",
                "is given " + to_string(bytes) + " bytes, and room for " + to_string(room));
}

bool Copy(Site site, Timeline& by, void* to, size_t room, const void* from, size_t bytes) {
  if (!bytes) return true;
  if (!Fits(site, room, bytes) || !IsInBounds(site, from, bytes, false) ||
      !IsInBounds(site, to, bytes, true)) {
    return false;
  }
  runtime.streams.Access(site, by, from, bytes, false);
  runtime.streams.Access(site, by, to, bytes, true);
  ascend::CopyBetween(site, to, from, bytes);
  return true;
}

// Copies, and reports what the program gives to the device and what it takes back.
bool Transfer(Site site, Timeline& by, void* to, size_t room, const void* from, size_t bytes) {
  if (!Copy(site, by, to, room, from, bytes)) return false;
  const Side source = RegionOf(from).side, target = RegionOf(to).side;
  if (source == Side::kHost && target == Side::kDevice) TellInput(site, from, bytes);
  if (source == Side::kDevice && target == Side::kHost) {
    Emit({"to host", to_string(bytes)});
    ReplaceResult(site, to, bytes);
  }
  return true;
}

bool Set(Site site, Timeline& by, void* to, size_t room, int value, size_t bytes) {
  if (to && !RegionOf(to).data)
    return Refuse(site, "usage", "takes only memory from aclrtMalloc or aclrtMallocHost");
  return Fits(site, room, bytes) && IsInBounds(site, to, bytes, true) &&
         Copy(site, by, to, room, std::vector<char>(bytes, value).data(), bytes);
}

aclError Synchronize(Timeline* with, bool destroys = false) {
  if (with) runtime.streams.Synchronize(*with), with->destroyed = destroys;
  return Status(with);
}

// This runs before any static constructor of the program, since those may crash too.
__attribute__((constructor(101))) void Prepare() { ReportSignals(); }

}  // namespace

// A kernel that is given the host's memory still runs, so that its other faults show too.
bool Submit(Site site, aclrtStream stream, const void* const* arguments, int count) {
  for (int at = 0; at < count; ++at) {
    if (!arguments[at] || RegionOf(arguments[at]).side == Side::kDevice) continue;
    Refuse(site, "usage",
           "gives the kernel a pointer to the host's memory, as argument " + to_string(at + 1) +
               ". Copy the data to memory from aclrtMalloc",
           arguments[at]);
  }
  runtime.launch = site;
  return (runtime.launch_stream = Submitted(site, stream));
}

}  // namespace opvet::direct

using namespace opvet::direct;

// A file of settings may name a default device.
aclError aclInit(const char* configuration) {
  runtime.has_device |= configuration && *configuration;
  return ACL_SUCCESS;
}
aclError aclFinalize() { return ACL_SUCCESS; }
const char* aclGetRecentErrMsg() {
  return runtime.last_error.empty() ? nullptr : runtime.last_error.c_str();
}
float aclFloat16ToFloat(aclFloat16 value) { return opvet::ascend::FromBits<half>(value); }
aclFloat16 aclFloatToFloat16(float value) { return __builtin_bit_cast(aclFloat16, half(value)); }

aclError aclrtSetDevice(int32_t device) {
  if (runtime.has_device && device != runtime.device)
    opvet::ascend::ReportOnHost(OPVET_HERE, "unsupported", "of a second device is not modelled");
  runtime.has_device = true;
  runtime.device = device;
  return ACL_SUCCESS;
}
aclError aclrtResetDevice(int32_t) { return aclrtSynchronizeDevice(); }
aclError aclrtGetDevice(int32_t* device) {
  *device = runtime.device;
  return Status(runtime.has_device);
}
aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = 1;
  return ACL_SUCCESS;
}
aclError aclrtGetRunMode(aclrtRunMode* mode) {
  *mode = ACL_HOST;
  return ACL_SUCCESS;
}
aclError aclrtSynchronizeDevice() {
  runtime.streams.SynchronizeAll();
  return ACL_SUCCESS;
}

aclError aclrtCreateContext(aclrtContext* context, int32_t device) {
  *context = &runtime;
  return aclrtSetDevice(device);
}
aclError aclrtDestroyContext(aclrtContext) { return ACL_SUCCESS; }
aclError aclrtSetCurrentContext(aclrtContext) { return ACL_SUCCESS; }

aclError aclrtCreateStream(aclrtStream* stream) {
  if (HasDevice(OPVET_HERE)) *stream = runtime.streams.Make();
  return Status(runtime.has_device);
}
aclError aclrtDestroyStream(aclrtStream stream) {
  return Synchronize(stream ? TimelineOf(OPVET_HERE, stream) : nullptr, true);
}
aclError aclrtSynchronizeStream(aclrtStream stream) {
  return Synchronize(TimelineOf(OPVET_HERE, stream));
}
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t) {
  return Synchronize(TimelineOf(OPVET_HERE, stream));
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  *event = runtime.streams.Make();
  return ACL_SUCCESS;
}
aclError aclrtDestroyEvent(aclrtEvent event) {
  Timeline* found = event ? TimelineOf(OPVET_HERE, event, "an event") : nullptr;
  if (found) found->destroyed = true;
  return Status(found);
}
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  Timeline *record = TimelineOf(OPVET_HERE, event, "an event"), *of = Submitted(OPVET_HERE, stream);
  if (record && of) record->awaited = of->awaited;
  return Status(record && of);
}
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  Timeline *record = TimelineOf(OPVET_HERE, event, "an event"), *on = Submitted(OPVET_HERE, stream);
  if (record && on) on->Await(*record);
  return Status(record && on);
}
aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return Synchronize(TimelineOf(OPVET_HERE, event, "an event"));
}
aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent, aclrtEvent) {
  opvet::ascend::ReportOnHost(OPVET_HERE, "note", "gives 1 ms, since the model keeps no time");
  *milliseconds = 1;
  return ACL_SUCCESS;
}

aclError aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy) {
  return Status(Allocate(OPVET_HERE, Side::kDevice, memory, bytes));
}
aclError aclrtMallocHost(void** memory, size_t bytes) {
  return Status(Allocate(OPVET_HERE, Side::kHost, memory, bytes));
}
aclError aclrtFree(void* memory) { return Status(Free(OPVET_HERE, Side::kDevice, memory)); }
aclError aclrtFreeHost(void* memory) { return Status(Free(OPVET_HERE, Side::kHost, memory)); }

// The documentation says that this call goes by the pointers, and ignores the kind.
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  if (to && from) HasDirection(OPVET_HERE, "note", kind, RegionOf(from).side, RegionOf(to).side);
  return Status(Transfer(OPVET_HERE, runtime.streams.host, to, room, from, bytes));
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  const Region source = RegionOf(from), target = RegionOf(to);
  Timeline* on = Submitted(OPVET_HERE, stream);
  const bool done = on && HasDirection(OPVET_HERE, "usage", kind, source.side, target.side) &&
                    Transfer(OPVET_HERE, *on, to, room, from, bytes);
  // With the program's ordinary memory, the call returns only when the copy has been made.
  return done && !(source.data && target.data) ? Synchronize(on) : Status(done);
}

aclError aclrtMemset(void* to, size_t room, int32_t value, size_t bytes) {
  return Status(Set(OPVET_HERE, runtime.streams.host, to, room, value, bytes));
}
aclError aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t bytes, aclrtStream stream) {
  Timeline* on = Submitted(OPVET_HERE, stream);
  return Status(on && Set(OPVET_HERE, *on, to, room, value, bytes));
}
