/// `ferrule new`. What a project holds is data: see templates/projects.json.
#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "outputs.hpp"
#include "text.hpp"

namespace ferrule::cli {
namespace {

/// The files of the folder `templates`, by path.
const std::map<std::string, std::string_view>& templates() {
  static const std::map<std::string, std::string_view> files{
#include "templates.inc"
  };
  return files;
}

/// The folder's name as an identifier, which serves C, CMake and op domains alike.
std::string plugin_name(const std::filesystem::path& folder) {
  std::string name = (std::filesystem::absolute(folder) / "").lexically_normal().parent_path().filename();
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name.front())) == 0) {
    throw std::runtime_error("the folder names the plugin, so its name must start with a letter");
  }
  if (name == "builtin" || name == "ferrule") throw std::runtime_error("the name " + name + " is Ferrule's own");
  return name;
}

/// Each template placeholder with its replacement, in the order in which they are substituted.
using Words = std::vector<std::pair<std::string, std::string>>;

std::string fill_in(std::string_view pattern, const Words& words) {
  std::string text(pattern);
  for (const auto& [name, word] : words) {
    const std::string mark = '@' + name + '@';
    for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at + word.size())) {
      text.replace(at, mark.size(), word);
    }
  }
  return text;
}

/// Adds the files of one folder of templates to `project`. Returns whether there are any.
bool add_templates(const std::string& folder, const Words& words, std::map<std::string, std::string>& project) {
  bool found = false;
  for (const auto& [path, text] : templates()) {
    if (!path.starts_with(folder + '/')) continue;
    std::filesystem::path file = path.substr(folder.size() + 1);
    if (file.extension() == ".in") {
      project[fill_in(file.replace_extension().string(), words)] = fill_in(text, words);
    } else {
      project[file] = text;
    }
    found = true;
  }
  return found;
}

}  // namespace

void create_project(const NewArgs& args) {
  const auto projects = nlohmann::json::parse(templates().at("projects.json"), nullptr, true, /*ignore_comments=*/true);
  const std::string unavailable = "--lang " + args.language + " is not available for --kind " + args.kind;
  if (!projects["languages"].contains(args.language)) throw std::runtime_error(unavailable);
  const nlohmann::json& language = projects["languages"][args.language];

  const std::filesystem::path folder = args.folder;
  if (std::filesystem::exists(folder) && !(is_directory(folder) && is_empty(folder))) {
    throw std::runtime_error(args.folder + " exists and is not an empty folder");
  }
  const std::string name = plugin_name(folder);
  Words words;
  for (const nlohmann::json& group : {language["words"], projects["kinds"][args.kind]}) {
    for (const auto& [mark, word] : group.items()) words.emplace_back(mark, word);
  }
  words.insert(words.end(), {{"KIND", args.kind}, {"NAME", name}});

  std::map<std::string, std::string> project;
  for (const std::string source : language["folders"]) {
    if (!add_templates(fill_in(source, words), words, project)) throw std::runtime_error(unavailable);
  }
  for (const auto& [path, text] : project) {
    create_directories((folder / path).parent_path());
    write_file(folder / path, text);
  }
  print("Created the plugin " + name + " in " + args.folder + ". To build and check it there:");
  print("  " + fill_in(language["check"].get<std::string>(), words));
}

}  // namespace ferrule::cli
