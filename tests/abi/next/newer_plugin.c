/* A plugin that needs the next host. */
#include <ferrule/ferrule.h>

static frl_error* create(const frl_api* api, frl_registrar* registrar, void** instance) {
  (void)registrar, (void)instance;
  return api->appended() == 42 ? NULL : api->error_create(FRL_ERROR_FAILED, "the new slot is wrong", NULL);
}

const frl_plugin_desc* frl_plugin_init(void) {
  static const frl_plugin_desc plugin = {sizeof plugin, .min_abi = FRL_TARGET_ABI, .name = "newer", .create = create};
  return &plugin;
}
