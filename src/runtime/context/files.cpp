#include "runtime/context/files.hpp"

#include <cctype>

#include "runtime/context/context.hpp"
#include "runtime/io/sink.hpp"
#include "runtime/io/wrong_file.hpp"

namespace frl {
namespace {

/// The format with the longest suffix that `path` ends in, whatever its case.
const FormatEntry* by_suffix(const Registry& registry, std::string path) {
  std::ranges::transform(path, path.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const FormatEntry* best = nullptr;
  size_t longest = 0;
  for (const auto& [name, format] : registry.formats) {
    for (const std::string_view suffix : format->suffixes) {
      if (suffix.size() <= longest || !path.ends_with(suffix)) continue;
      best = format;
      longest = suffix.size();
    }
  }
  return best;
}

std::string known_suffixes(const Registry& registry) {
  std::vector<const char*> suffixes;
  for (const auto& [name, format] : registry.formats) {
    suffixes.insert(suffixes.end(), format->suffixes.begin(), format->suffixes.end());
  }
  return listed(suffixes);
}

std::string_view text_of(const Array& bytes) {
  return {static_cast<const char*>(bytes.view().data), static_cast<size_t>(bytes.byte_size())};
}

bool recognises(const FormatEntry& format, const Array& bytes) {
  const frl_format_desc& desc = format.desc;
  if (desc.read == nullptr || desc.probe == nullptr) return false;
  int32_t accepted = 1;
  check(desc.probe(desc.user_data, bytes.elements<uint8_t>().data(), bytes.byte_size(), &accepted));
  return accepted != 0;
}

/// Throws a clearer error if the file is plain text or looks like a failed download. `cause` is the original message.
void explain_wrong_file(const Array& bytes, const std::string& cause) {
  if (const std::string kind = describe_wrong_file(text_of(bytes)); !kind.empty()) fail(FRL_ERROR_CORRUPT, kind);
  if (const std::string start = quote_if_text(text_of(bytes)); !start.empty()) {
    fail(FRL_ERROR_CORRUPT, "it is text that starts with ", start, ": ", cause);
  }
}

const FormatEntry& choose_reader(const Registry& registry, const char* path, const Array& bytes) {
  const FormatEntry* named = by_suffix(registry, text_or_empty(path));
  if (named != nullptr && (named->desc.probe == nullptr || recognises(*named, bytes))) return *named;
  for (const auto& [name, format] : registry.formats) {
    if (recognises(*format, bytes)) return *format;
  }
  // No format recognises the contents, so the one that matches the suffix is left to report what is wrong.
  if (named != nullptr) return *named;
  if (bytes.byte_size() == 0) fail(FRL_ERROR_CORRUPT, "it is empty");
  const std::string cause = concat("it is in no format that a loaded plugin reads (", known_suffixes(registry), ")");
  explain_wrong_file(bytes, cause);
  fail(FRL_ERROR_CORRUPT, cause);
}

Attrs options_for(const FormatEntry& format, const frl_file_options& options) {
  return Attrs::read(options.options, options.option_count).resolve(format.options, "option");
}

GraphPtr read(Environment& environment, const char* path, Array& bytes, const frl_file_options* raw) {
  const frl_file_options options = read_options(raw, "the file options");
  const auto registry = environment.registry();
  const FormatEntry& format = options.format != nullptr ? find_named(registry->formats, options.format, "format")
                                                        : choose_reader(*registry, path, bytes);
  if (format.desc.read == nullptr) fail(FRL_ERROR_UNSUPPORTED, "the format ", format.desc.name, " cannot be read");
  const Attrs resolved = options_for(format, options);
  const frl_source source{sizeof source, path, to_handle<frl_array>(&bytes), resolved.data(), resolved.size()};
  try {
    Editor editor(&environment);
    check(format.desc.read(format.desc.user_data, &source, to_handle<frl_editor>(&editor)));
    return editor.finish();
  } catch (const Error& error) {
    // The suffix must match too, because a ZIP-based format, for example, recognises any ZIP archive.
    const bool is_wanted = recognises(format, bytes) && (path == nullptr || by_suffix(*registry, path) == &format);
    if (error.code() == FRL_ERROR_CORRUPT && !is_wanted) explain_wrong_file(bytes, error.what());
    throw;
  }
}

Ref<Array> allocate_bytes(Environment& environment, int64_t size) {
  return Array::allocate(environment.host_memory(), FRL_DTYPE_UINT8, {&size, 1});
}

/// Reads a graph, or returns null if a concurrent save replaced the file, as the external weights may then be the new
/// file's. A save replaces the main file first, so a file that was not replaced was read with its own weights.
GraphPtr read_unless_replaced(Environment& environment, const std::string& path, InputFile& file,
                              const frl_file_options* options) {
  const auto is_stale = [&] { return file.was_replaced() && may_have_companions(path); };
  const Ref<Array> bytes = allocate_bytes(environment, file.size());
  file.read(bytes->view().data);
  try {
    GraphPtr graph = read(environment, path.c_str(), *bytes, options);
    return is_stale() ? nullptr : graph;
  } catch (const Error&) {
    if (file.was_replaced()) return nullptr;
    throw;
  }
}

}  // namespace

GraphPtr load_graph(Environment& environment, const std::string& path, const frl_file_options* options) {
  constexpr int kMostAttempts = 100;
  const auto where = [&] { return "cannot load " + quote(path); };
  return Context::of(environment).interruptibly([&] {
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      InputFile file(path);
      GraphPtr graph = within(where, [&] { return read_unless_replaced(environment, path, file, options); });
      if (graph) return graph;
    }
    fail(FRL_ERROR_IO, where(), ": it was saved anew during each of ", kMostAttempts, " attempts to read it");
  });
}

GraphPtr load_graph(Environment& environment, std::span<const char> bytes, const frl_file_options* options) {
  const Ref<Array> copy = allocate_bytes(environment, std::ssize(bytes));
  std::ranges::copy(bytes, static_cast<char*>(copy->view().data));
  return Context::of(environment).interruptibly([&] {
    return within([] { return "cannot load the model"; }, [&] { return read(environment, nullptr, *copy, options); });
  });
}

Ref<Array> load_array(Environment& environment, const std::string& path, const char* name,
                      const frl_file_options* options) {
  const GraphPtr graph = load_graph(environment, path, options);
  const Names& names = graph->output_names;
  if (!graph->nodes.empty() || !graph->inputs.empty()) invalid(quote(path), " holds a model, not arrays");
  const auto found = name != nullptr ? std::ranges::find(names, name) : names.begin();
  if (names.size() != 1 && (name == nullptr || found == names.end())) {
    fail(FRL_ERROR_NOT_FOUND, quote(path),
         name != nullptr ? " has no array " + quote(name) : " does not hold just one array",
         "; its arrays are: ", listed(names));
  }
  const Value& value = *graph->outputs[names.size() == 1 ? 0 : std::distance(names.begin(), found)];
  return Array::copy_of(environment.host_memory(), value.constant->view());
}

void save_graph(const Graph& graph, const std::string& path, const frl_file_options* raw) {
  const frl_file_options options = read_options(raw, "the file options");
  const auto registry = graph.environment->registry();
  const FormatEntry* format =
      options.format != nullptr ? &find_named(registry->formats, options.format, "format") : by_suffix(*registry, path);
  within([&] { return "cannot save " + quote(path); },
         [&] {
           if (format == nullptr) invalid("its name ends in none of ", known_suffixes(*registry));
           const frl_format_desc& desc = format->desc;
           if (desc.write == nullptr) fail(FRL_ERROR_UNSUPPORTED, "the format ", desc.name, " cannot be written");
           if ((desc.flags & FRL_FORMAT_ARRAYS) != 0 && (!graph.nodes.empty() || !graph.inputs.empty())) {
             invalid("the format ", desc.name, " holds arrays, not a model");
           }
           write_atomically(path, options_for(*format, options), [&](Sink& sink) {
             check(desc.write(desc.user_data, to_handle<frl_graph>(&graph), &sink));
           });
         });
}

}  // namespace frl
