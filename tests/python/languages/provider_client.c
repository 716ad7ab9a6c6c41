/* Runs a model of one float32[4] input in ONNX Runtime, with nothing but Ferrule's provider, and prints the output.
 * Its arguments are the paths of the two libraries, the model, and a pass. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <string.h>

static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
  exit(1);
}

int main(int argc, char** argv) {
  const char* const name = "FerruleExecutionProvider";
  void* host = argc == 5 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (host == NULL) return 2;
  const OrtApiBase* (*get_api_base)(void) = NULL;
  *(void**)&get_api_base = dlsym(host, "OrtGetApiBase");
  ort = get_api_base()->GetApi(ORT_API_VERSION);

  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  const OrtEpDevice* const* devices = NULL;
  size_t device_count = 0;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "client", &env));
  check(ort->RegisterExecutionProviderLibrary(env, name, argv[2]));
  check(ort->GetEpDevices(env, &devices, &device_count));
  check(ort->CreateSessionOptions(&options));
  check(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  for (size_t i = 0; i < device_count; ++i) {
    if (strcmp(ort->EpDevice_EpName(devices[i]), name) != 0) continue;
    const char* const keys[] = {"passes"};
    const char* const values[] = {argv[4]};
    check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, keys, values, 1));
  }

  OrtSession* session = NULL;
  OrtMemoryInfo* memory = NULL;
  OrtValue *input = NULL, *output = NULL;
  float x[] = {-1, 0.5F, 2, 3}, *y = NULL;
  const int64_t size = 4;
  const char* const names[] = {"x", "y"};
  check(ort->CreateSession(env, argv[3], options, &session));
  check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  check(
      ort->CreateTensorWithDataAsOrtValue(memory, x, sizeof x, &size, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(ort->Run(session, NULL, &names[0], (const OrtValue* const*)&input, 1, &names[1], 1, &output));
  check(ort->GetTensorMutableData(output, (void**)&y));
  printf("%.9g %.9g %.9g %.9g\n", y[0], y[1], y[2], y[3]);

  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  ort->ReleaseMemoryInfo(memory);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  check(ort->UnregisterExecutionProviderLibrary(env, name));
  ort->ReleaseEnv(env);
  return 0;
}
