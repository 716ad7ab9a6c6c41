/// What the entry points share. Each checks its arguments, calls inward under `guard`, and stores its result last.
#pragma once

#include <ferrule/ferrule.h>

#include "graph/transforms.hpp"
#include "runtime/context/context.hpp"

namespace frl {

inline Context& context_of(const frl_context* handle) { return object<Context>(handle, "context"); }
inline Editor& editor_of(const frl_editor* handle) { return object<Editor>(handle, "editor"); }

/// Returns `work(const Graph&)` for a finished graph. The work can be interrupted through the graph's context.
template <class Work>
auto work_on(const frl_graph* handle, Work work) {
  const Graph& graph = finished_graph(handle);
  return Context::of(*graph.environment).interruptibly([&] { return work(graph); });
}

/// Stores the new handle that `make` returns in `*out`. `out` is checked first, so a NULL pointer cannot leak a handle.
template <class Handle, class Make>
frl_error* create(Handle** out, Make make) noexcept {
  return guard([&] {
    Handle*& slot = not_null(out, "the pointer for the result");
    auto made = make();
    if constexpr (std::same_as<Handle, frl_graph>) made->publish();
    slot = to_handle<Handle>(made.leak());
  });
}

/// Stores the plain value, or the borrowed pointer, that `compute` returns.
template <class Result, class Compute>
frl_error* answer(Result* out, Compute compute) noexcept {
  return guard([&] {
    Result& slot = not_null(out, "the pointer for the result");
    slot = compute();
  });
}

/// Runs `change(Editor&)`. Running out of memory can leave an edit half done, so the editor then refuses further use.
template <class Change>
frl_error* edit(frl_editor* handle, Change change) noexcept {
  return guard([&] {
    Editor& editor = editor_of(handle);
    editor.require_whole();
    try {
      change(editor);
    } catch (const std::bad_alloc&) {
      editor.torn = true;
      throw;
    }
  });
}

/// Like the `edit` above, but also stores what `change` returns in `*out`.
template <class Result, class Change>
frl_error* edit(frl_editor* handle, Result* out, Change change) noexcept {
  return edit(handle, [&](Editor& editor) {
    Result& slot = not_null(out, "the pointer for the result");
    slot = change(editor);
  });
}

/// Retaining and releasing cannot report an error, so they ignore anything that is not a handle of the right type.
template <class T, class Handle>
void retain(Handle* handle) {
  if (T* target = if_valid<T>(handle)) target->retain();
}

template <class T, class Handle>
void release(Handle* handle) {
  if (T* target = if_valid<T>(handle)) target->release();
}

/// The editor's own values behind a list of handles, any of which may be NULL.
inline std::vector<Value*> values_of(const Editor& editor, std::span<const frl_value* const> handles) {
  std::vector<Value*> values;
  values.reserve(handles.size());
  for (const frl_value* handle : handles) values.push_back(handle != nullptr ? &editor.own(handle) : nullptr);
  return values;
}

}  // namespace frl
