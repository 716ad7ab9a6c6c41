#include "runtime/context/op_lists.hpp"

#include <fstream>
#include <sstream>

#include "core/error.hpp"
#include "runtime/context/library.hpp"

namespace frl {
namespace {

struct OpList {
  std::string plugin;
  std::set<std::string> ops;
  /// From the lines "DOMAIN: TEXT", which say what to do about a domain that the plugin cannot provide.
  std::map<std::string, std::string> remarks;
};

std::vector<OpList> lists_in(const std::filesystem::path& folder) {
  std::vector<OpList> lists;
  for (const std::string& name : names_in_folder(folder)) {
    const std::filesystem::path path = folder / name;
    if (std::error_code error; path.extension() != ".ops" || !is_regular_file(path, error)) continue;
    OpList& list = lists.emplace_back(path.stem());
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (const size_t colon = line.find(": "); colon != std::string::npos) {
        list.remarks[line.substr(0, colon)] = line.substr(colon + 2, line.find('\r') - colon - 2);
        continue;
      }
      std::istringstream words(line);
      for (std::string op; words >> op;) list.ops.insert(op);
    }
  }
  return lists;
}

}  // namespace

std::map<std::string, std::string> first_party_ops() {
  std::map<std::string, std::string> owners;
  const std::filesystem::path folder = first_party_folder();
  if (folder.empty()) return owners;
  for (const OpList& list : lists_in(folder)) {
    for (const std::string& op : list.ops) owners.emplace(op, list.plugin);
  }
  return owners;
}

std::string advice_on(const std::set<std::string>& ops, const std::set<std::string>& loaded) {
  std::set<std::string> plugins, remarks;
  for (const std::filesystem::path& folder : search_folders()) {
    for (const OpList& list : lists_in(folder)) {
      for (const std::string& op : ops) {
        if (list.ops.contains(op) && !loaded.contains(list.plugin)) plugins.insert(list.plugin);
        const auto remark = list.remarks.find(op.substr(0, op.rfind("::")));
        if (remark != list.remarks.end()) remarks.insert(remark->second);
      }
    }
  }
  std::string advice =
      plugins.empty() ? "" : concat("; load the plugin ", listed(plugins), " with --plugin or load_plugin");
  for (const std::string& remark : remarks) advice += "; " + remark;
  return advice;
}

}  // namespace frl
