#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "fixture.hpp"

namespace ferrule::test {
namespace {

namespace fs = std::filesystem;

class Loader : public ApiTest {
 protected:
  Loader() { fs::create_directories(folder); }
  ~Loader() override { fs::remove_all(folder); }

  /// Overwrites the file in place, as `cp` does.
  void build(int version) const {
    fs::copy_file(concat(TEST_PLUGINS "/versioned_", version, ".so"), path, fs::copy_options::overwrite_existing);
  }

  static CachedOp version_op(const Context& owner) {
    const GraphBuilder builder(owner);
    builder.add_output(builder.op("test::Version", {}), "version");
    return compile(builder.finish());
  }
  static float version_of(const CachedOp& op) { return op.run({})[0].part(0).span<float>()[0]; }

  /// Loads the plugin as a user who cannot write to its folder. Root can write anywhere, so it takes another id
  /// meanwhile.
  void load_from_read_only_folder() const {
    constexpr uid_t kNobody = 65534;
    const bool is_root = geteuid() == 0;
    fs::permissions(path, fs::perms::others_read, fs::perm_options::add);
    fs::permissions(folder, fs::perms(0555));
    ASSERT_TRUE(!is_root || setresuid(kNobody, kNobody, 0) == 0);
    frl_error* const error = guard([&] { context.load_plugin(path); });
    EXPECT_TRUE(!is_root || setresuid(0, 0, 0) == 0);
    fs::permissions(folder, fs::perms(0755));
    check(error);
  }

  bool is_mapped() const {
    std::stringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    return maps.str().find(folder) != std::string::npos;
  }

  const std::string folder = concat(testing::TempDir(), "ferrule-loader-", getpid());
  const std::string path = folder + "/versioned.so";
};

TEST_F(Loader, ACachedOpKeepsAnUnloadedPluginWorking) {
  build(1);
  context.load_plugin(path);
  CachedOp op = version_op(context);
  context.unload_plugin("versioned");
  EXPECT_THAT(error_of([&] { version_op(context); }), HasSubstr("test::Version"));
  EXPECT_EQ(version_of(op), 1);
  EXPECT_THAT(context.holders("versioned"), Contains("a cached op with the outputs version"));
  EXPECT_TRUE(is_mapped());
  op = {};
  EXPECT_THAT(context.holders("versioned"), IsEmpty());
  EXPECT_FALSE(is_mapped());
}

TEST_F(Loader, AnArrayKeepsTheLibraryOfItsDeleter) {
  build(1);
  context.load_plugin(path);
  Array array = version_op(context).run({})[0].part(0);
  context.unload_plugin("versioned");
  EXPECT_THAT(context.holders("versioned"), ElementsAre(HasSubstr("array")));
  context = {};
  EXPECT_TRUE(is_mapped());
  array = {};
  EXPECT_FALSE(is_mapped());
}

TEST_F(Loader, AProcessCanExitWithEverythingAlive) {
  build(1);
  const auto exit_early = [&] {
    context.load_plugin(path);
    static const CachedOp op = version_op(context);
    static const Array array = op.run({})[0];
    std::exit(0);
  };
  EXPECT_EXIT(exit_early(), testing::ExitedWithCode(0), "");
}

TEST_F(Loader, ARebuiltFileGivesNewGraphsTheNewCodeAndOldOpsKeepTheOld) {
  build(1);
  context.load_plugin(path);
  const CachedOp before = version_op(context);
  build(2);
  context.load_plugin(path);
  EXPECT_EQ(version_of(version_op(context)), 2);
  EXPECT_EQ(version_of(before), 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Loader, AFileThatIsInstalledAnewInAReadOnlyFolderGivesTheNewCode) {
  std::vector<CachedOp> ops;
  for (const int version : {1, 2, 1}) {
    fs::remove(path);
    build(version);
    load_from_read_only_folder();
    ops.push_back(version_op(context));
  }
  EXPECT_THAT((Numbers{version_of(ops[0]), version_of(ops[1]), version_of(ops[2])}), ElementsAre(1, 2, 1));
}

TEST_F(Loader, AFileThatIsOverwrittenInAReadOnlyFolderIsRefusedUntilTheOldCodeIsClosed) {
  build(1);
  load_from_read_only_folder();
  std::ofstream(path, std::ios::app) << "a change that leaves the loaded code whole";
  EXPECT_THAT(error_of([&] { load_from_read_only_folder(); }), HasSubstr("overwritten while it was loaded"));
  context.unload_plugin("versioned");
  build(2);
  load_from_read_only_folder();
  EXPECT_EQ(version_of(version_op(context)), 2);
}

TEST_F(Loader, TwoContextsHoldTwoVersions) {
  const Context other = Context::create();
  context.load_plugin(TEST_PLUGINS "/versioned_1.so");
  other.load_plugin(TEST_PLUGINS "/versioned_2.so");
  EXPECT_EQ(version_of(version_op(context)), 1);
  EXPECT_EQ(version_of(version_op(other)), 2);
  EXPECT_THAT(error_of([&] { context.load_plugin(TEST_PLUGINS "/versioned_2.so"); }), HasSubstr("already loaded"));
}

TEST_F(Loader, LoadingTwiceAddsNothing) {
  build(1);
  context.load_plugin(path);
  const size_t count = Catalog(context).ops().size();
  EXPECT_EQ(context.load_plugin(path), "versioned");
  EXPECT_EQ(Catalog(context).ops().size(), count);
}

TEST_F(Loader, APluginThatFailsHalfwayLeavesNothing) {
  const size_t count = Catalog(context).ops().size();
  const auto clashing = [](Plugin& plugin) {
    unary(plugin, "Fine");
    plugin.op("Relu").input("X").output("Y");
  };
  EXPECT_THAT(error_of([&] { add_plugin(clashing); }), HasSubstr("Relu already belongs"));
  EXPECT_EQ(Catalog(context).ops().size(), count);
  EXPECT_THAT(context.holders("test"), IsEmpty());
}

TEST_F(Loader, TooNewAPluginIsRefusedNamingBothVersions) {
  frl_plugin_desc desc = Plugin::describe("future", [](Plugin&) {});
  desc.min_abi = 7;
  EXPECT_THAT(error_of([&] { context.add_plugin(desc); }),
              AllOf(HasSubstr("needs ABI 7"), HasSubstr(concat("has ABI ", frl_abi_version()))));
}

TEST_F(Loader, NewerHeadersDoNotMatterIfOnlyOldCallsAreNeeded) {
  struct {
    frl_plugin_desc known = Plugin::describe("newer", [](Plugin& plugin) { unary(plugin, "Op"); });
    void* appended = nullptr;
  } desc;
  desc.known.struct_size = sizeof desc;
  context.add_plugin(desc.known);
  EXPECT_THAT(context.holders("newer"), ElementsAre(HasSubstr("the context")));
}

TEST_F(Loader, AFileThatIsNoPluginIsExplained) {
  const auto refusal = [&](const std::string& library) { return error_of([&] { context.load_plugin(library); }); };
  EXPECT_THAT(refusal(path), HasSubstr("No such file"));
  EXPECT_THAT(refusal("no_such_plugin"), HasSubstr("FERRULE_PLUGIN_PATH"));
  Dl_info c_library{};
  ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "puts"), &c_library), 0);
  EXPECT_THAT(refusal(c_library.dli_fname), HasSubstr("does not export frl_plugin_init"));
  build(1);
  fs::resize_file(path, 5000);
  EXPECT_THAT(refusal(path), HasSubstr("truncated"));
  std::ofstream(path) << "text";
  EXPECT_THAT(refusal(path), HasSubstr("not a shared library"));
}

}  // namespace
}  // namespace ferrule::test
