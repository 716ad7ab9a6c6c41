// MXNet's models and extension libraries.
#include "extensions/ops.hpp"
#include "operators/rules.hpp"
#include "params.hpp"
#include "reader.hpp"

namespace ferrule::mxnet {
namespace {

/// Reports invalid arguments and duplicate names during reading as a corrupt file, since the file supplied them.
template <void (*kRead)(const Source&, Editor&)>
void blame_the_file(const Source& source, Editor& editor) {
  try {
    kRead(source, editor);
  } catch (const Error& error) {
    const bool malformed = error.code() == FRL_ERROR_INVALID_ARGUMENT || error.code() == FRL_ERROR_ALREADY_EXISTS;
    throw malformed ? Error(FRL_ERROR_CORRUPT, error.what()) : error;
  }
}

}  // namespace

FERRULE_PLUGIN(mxnet, plugin) {
  plugin.format("mxnet")
      .doc("An MXNet symbol, with the weights from its .params file.")
      .suffix("-symbol.json")
      .option("params", "", "The file of weights. By default, the one beside the symbol.")
      .option("shapes", Strings(), "Of inputs, as in data=1,3,224,224. A dim that is a name or None stays open.")
      .option("dtypes", Strings(), "Of inputs, as in tokens=int32 or rows=csr float32.")
      .option("outputs", Strings(), "Values to give in place of the symbol's heads, such as flatten0_output.")
      .option("seed", -1, "If not negative, extension ops draw the numbers that they would after mx.random.seed(seed).")
      .probe(looks_like_symbol)
      .read(blame_the_file<read_symbol>);

  plugin.format("mxnet_params")
      .doc("MXNet's list of arrays, as mx.nd.save writes it.")
      .suffix(".params")
      .arrays()
      .probe(looks_like_params)
      .read(blame_the_file<read_params>);

  register_deferred_op(plugin);
  offer_extension_loader(plugin);
}

}  // namespace ferrule::mxnet
