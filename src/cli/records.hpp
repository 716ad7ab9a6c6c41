/// What the commands find out, as plain data that can be printed or written as JSON.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ferrule::cli {

struct ValueRecord {
  std::string name;
  std::string type;
};

struct NodeRecord {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  std::vector<ValueRecord> outputs;
  std::map<std::string, std::string> attributes;
};

struct ModelRecord {
  std::vector<ValueRecord> inputs;
  std::vector<ValueRecord> outputs;
  std::vector<NodeRecord> nodes;
  std::map<std::string, int64_t> op_counts;    ///< This field and the next three include subgraphs.
  std::map<std::string, int64_t> missing_ops;  ///< Maps each missing op to the version that the model needs.
  int64_t parameter_count = 0;
  int64_t parameter_bytes = 0;
  std::map<std::string, std::string> metadata;
};

struct ArrayRecord {
  std::string name;
  std::string type;
  int64_t bytes = 0;
  std::string preview;
};

struct ArrayFileRecord {
  std::vector<ArrayRecord> arrays;
  std::map<std::string, std::string> metadata;
};

struct PortRecord {
  std::string name;
  std::vector<std::string> dtypes;
  std::vector<std::string> kinds;
  int64_t dtype_group = 0;
  std::vector<std::string> flags;
  std::string doc;
};

/// An attribute of an op, or an option of a pass or a format.
struct SettingRecord {
  std::string name;
  std::string type;
  bool required = false;
  std::string fallback;  ///< The default value, or empty if there is none.
  std::string doc;
};

struct KernelRecord {
  std::string device;
  std::vector<std::string> dtypes;
  int64_t priority = 0;
  bool in_place = false;
  std::string plugin;
};

struct OpRecord {
  std::string name;
  int64_t version = 0;
  std::string plugin;
  std::string doc;
  std::vector<PortRecord> inputs;
  std::vector<PortRecord> outputs;
  std::vector<SettingRecord> attributes;
  std::vector<std::string> traits;
  std::vector<KernelRecord> kernels;
  std::vector<std::string> interfaces;
  int64_t examples = 0;
};

struct PassRecord {
  std::string name;
  std::string doc;
  std::string stage;
  std::vector<SettingRecord> options;
};

struct FormatRecord {
  std::string name;
  std::string doc;
  std::vector<std::string> suffixes;
  bool reads = false;
  bool writes = false;
  std::vector<SettingRecord> options;
};

struct PluginRecord {
  std::string name;
  std::string version;
  std::string path;
  int32_t min_abi = 0;
  std::vector<OpRecord> ops;
  std::vector<PassRecord> passes;
  std::vector<FormatRecord> formats;
  std::vector<std::string> devices;
};

void print_json(const ModelRecord& model);
void print_json(const ArrayFileRecord& file);
void print_json(const PluginRecord& plugin);

}  // namespace ferrule::cli
