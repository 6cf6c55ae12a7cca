#include <ATen/ATen.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <optional>
#include <random>

#include "writers.h"

extern paddle_api_test::ThreadSafeParam g_custom_param;
using at::kRight;

TEST(Text, Same) { Write("size", at::arange(2, 3).sizes()[1], 0.5); }
TEST(Text, Integer) { Write(at::arange(2, 3).get_device()); }
TEST(Text, Rounding) { Write(std::to_string(kRight ? 0.3333334 : 0.3333336)); }
TEST(Text, Float) { Write(kRight ? 0.5 : 0.501); }
TEST(Text, Version) { Write(kRight ? "v 2.10" : "v 2.1"); }
TEST(Text, Longer) { kRight ? Write(1, 2, 3) : Write(1, 2); }
TEST(Text, Printed) {
  paddle_api_test::FileManerger file(g_custom_param.get());
  file.createFile();
  file.captureStdout([] { printf(kRight ? "this" : "that"); });
}
TEST(Text, OwnFile) { std::ofstream(g_custom_param.get()) << (kRight ? 4 : 5); }

std::string Outside(const char* name) { return std::string(getenv("OUTSIDE")) + "/" + name; }
TEST(Outside, Stream) {
  std::ofstream(Outside("stream")) << kRight;
  Write(1);
}
TEST(Outside, Descriptor) {
  Write(open(Outside("descriptor").c_str(), O_WRONLY | O_CREAT, 0600) > 0);
}
TEST(Outside, ReadBack) {
  std::ofstream(Outside("read"), std::ios::app) << "same";
  Write(std::ifstream(Outside("read")).get());
}
TEST(Outside, Device) { Write(fopen("/dev/null", "w") != nullptr); }
TEST(Outside, TooMuch) { OPVET_RECORD(std::string_view("", size_t{1} << 29)); }

class Prepared : public testing::Test {
 protected:
  static void SetUpTestSuite() { ready = true; }
  static inline bool ready = false;
};
TEST_F(Prepared, BySuite) { EXPECT_TRUE(ready); }

TEST(Varying, Address) { Write("at", new int); }
TEST(Varying, LibraryAddress) { Write(reinterpret_cast<uintptr_t>(&getpid)); }
TEST(Varying, Random) { OPVET_RECORD(std::random_device()()); }
TEST(Varying, UnwrittenMemory) { Write((new int[2000])[999]); }
TEST(Varying, BesideADifference) { Write(new int, kRight ? 6 : 7); }

TEST(Mishap, CrashOnBoth) { abort(); }
TEST(Mishap, CrashOnOne) { Write(kRight ? *static_cast<volatile int*>(nullptr) : 1); }
TEST(Mishap, ThrowOnBoth) { at::arange(1, 1).cuda(); }
TEST(Mishap, Hang) { kRight&& pause(); }
TEST(Mishap, PastSizes) { Write(at::arange(2, 3).sizes()[2]); }
TEST(Mishap, PastString) { Write(std::string("ab")[5]); }
TEST(Mishap, PastVector) { Write(std::vector<int>(3)[3]); }
TEST(Mishap, SkippedOnBoth) { GTEST_SKIP(); }
TEST(Mishap, SkippedOnOne) {
  if (kRight) GTEST_SKIP() << "no device";
  Write(1);
}

TEST(Checks, Holds) { EXPECT_EQ(at::arange(2, 3).numel(), 6); }
TEST(Checks, FailsOnOne) { EXPECT_EQ(at::arange(2, 3).get_device(), -1); }
TEST(Checks, FailsOnBoth) { EXPECT_EQ(at::arange(2, 3).numel(), 5); }
TEST(Checks, ByHand) {
  if (at::arange(2, 3).numel() != 6) FAIL();
}
TEST(Checks, Nothing) { at::arange(2, 3).neg(); }
TEST(Checks, ThrowsUnasked) {
  OPVET_RECORD(at::arange(2, 3));
  OPVET_RECORD(at::arange(2, 3).cuda().neg());
}
TEST(Checks, NeverReached) {
  for (int each : std::vector<int>()) EXPECT_EQ(each, 0);
}

at::Tensor Changed(void (*change)(at::Tensor&)) {
  at::Tensor tensor = at::arange(2, 3);
  if (kRight) change(tensor);
  return tensor;
}

struct Printed {
  double value;
  friend std::ostream& operator<<(std::ostream& out, Printed it) { return out << it.value; }
};

TEST(Typed, Same) {
  OPVET_RECORD(at::arange(2, 3));
  OPVET_RECORD(at::arange(0, 3));
  OPVET_RECORD(at::arange(2, 3).sizes());
  OPVET_RECORD(at::ScalarType::Float);
  OPVET_RECORD_MAY_THROW(at::arange(1, 1).cuda());
  OPVET_RECORD(Printed{kRight ? 0.333333 : 0.333334});
  OPVET_RECORD(at::arange(1, 1).fill_(2));
  OPVET_RECORD(std::conditional_t<kRight, int8_t, size_t>(3));
  OPVET_RECORD(std::make_tuple(1.5, "text", std::optional<bool>()));
  OPVET_RECORD(std::map<int, at::Tensor>{{1, at::arange(1, 2)}});
  OPVET_RECORD(Changed([](at::Tensor& x) { x.values[4] *= 1.0000002f; }));
}
TEST(Typed, Element) {
  const at::Tensor out = Changed([](at::Tensor& x) { x.values[4] *= 1.001f; });
  OPVET_RECORD(out);
}
TEST(Typed, Dtype) {
  OPVET_RECORD(Changed([](at::Tensor& x) { x.type = at::ScalarType::Int; }));
}
TEST(Typed, Shape) {
  OPVET_RECORD(Changed([](at::Tensor& x) { x = at::arange(3, 2); }));
}
TEST(Typed, Strides) {
  OPVET_RECORD(Changed([](at::Tensor& x) { x = {{2, 3}, {1, 2}, {1, 4, 2, 5, 3, 6}}; }));
}
TEST(Typed, Enum) { OPVET_RECORD(kRight ? at::ScalarType::Int : at::ScalarType::Double); }
TEST(Typed, Array) { OPVET_RECORD(at::arange(2, kRight ? 4 : 3).sizes()); }
TEST(Typed, Double) { OPVET_RECORD(kRight ? 1.00001 : 1.0); }
TEST(Typed, Exception) { OPVET_RECORD(kRight ? at::arange(1, 1).cuda().dim() : 2); }
TEST(Typed, Refusal) { OPVET_RECORD_MAY_THROW(kRight ? at::arange(1, 1).cuda().dim() : 2); }
TEST(Typed, String) { OPVET_RECORD(kRight ? "v 2.100001" : "v 2.100002"); }
TEST(Typed, Overflow) { OPVET_RECORD(std::conditional_t<kRight, float, double>(1e300)); }
TEST(Typed, NoStorage) {
  OPVET_RECORD(Changed([](at::Tensor& x) { x.values = std::vector<float>(); }));
}
TEST(Typed, Extra) {
  for (int at = 0; at < 1 + kRight; ++at) OPVET_RECORD(at);
}
