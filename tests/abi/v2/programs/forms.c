/* Ops that tell the built-in passes about their other forms: permuted, quantised, 16-bit, training and unfolded. */
#define NAME "v2_forms"
#include "plugin.h"

/* Ramp adds ten times the number of its channel to each element of an image. In mode 1 the channels are last. */

static frl_error* ramp_run(void* data, const frl_call* call) {
  const frl_view* x = call->inputs[0];
  const int is_last = ((step*)data)->mode == 1;
  for (int64_t i = 0; i < x->element_count; ++i) {
    const int64_t channel = is_last ? i % x->dims[3] : i / (x->dims[2] * x->dims[3]) % x->dims[1];
    ((float*)call->outputs[0]->data)[i] = ((const float*)x->data)[i] + 10 * (float)channel;
  }
  return note(is_last ? "layout: ran channels-last" : "layout: ran channels-first");
}

static frl_error* ramp_offer(void* text, frl_layout_offer* offer) {
  static const int64_t channels_last[] = {0, 2, 3, 1};
  REQUIRE(offer->inputs == 0 && offer->outputs == 0 && offer->gain == 0);
  if (strcmp(offer->device, "cpu") != 0 || mode_of(offer->node) != 0) return NULL;
  if (offer->rank != 4 || memcmp(offer->order, channels_last, sizeof channels_last) != 0) return NULL;
  offer->inputs = 1, offer->outputs = 1, offer->gain = 100;
  return note(text);
}

static frl_error* ramp_rebuild(void* user_data, const frl_layout_change* change) {
  const frl_attr mode = {sizeof mode, "mode", FRL_ATTR_INT, .i = 1};
  (void)user_data;
  REQUIRE(is_op(change->offer->node, "Ramp") && change->offer->inputs == 1 && change->offer->gain == 100);
  TRY(note("order: (rebuild)"));
  return apply(change->editor, "v2", "Ramp", &mode, change->inputs[0], NULL, NULL, &change->outputs[0]);
}

/* Total is A + B + C. It has only a quantised form, for an A with one scale, a B with several and a C of floats. */

static frl_error* dequantize(frl_editor* editor, const frl_quantized_value* value, const frl_value** out_value) {
  const frl_attr axis = {sizeof axis, "axis", FRL_ATTR_INT, .i = value->axis};
  return apply(editor, NULL, "DequantizeLinear", &axis, value->bytes, value->scale, value->zero_point, out_value);
}

static frl_error* note_conversion(const char* name, const frl_value* scale, const frl_value* zero_point) {
  frl_view scales = {sizeof scales}, zero_points = {sizeof zero_points};
  char text[100];
  TRY(view_constant(scale, &scales));
  TRY(view_constant(zero_point, &zero_points));
  snprintf(text, sizeof text, "quantized: %s has rank-%d scale %g and %s zero point %d", name, (int)scales.rank,
           *(const float*)scales.data, api->dtype_name(zero_points.dtype), *(const uint8_t*)zero_points.data);
  return note(text);
}

static frl_error* total_expand(void* text, const frl_quantized_form* form) {
  const frl_value *a = NULL, *b = NULL;
  REQUIRE(form->inputs[0] && form->inputs[1] && !form->inputs[2]);
  REQUIRE(form->inputs[0]->axis == 0 && form->inputs[1]->axis == 1);
  TRY(note_conversion("A", form->inputs[0]->scale, form->inputs[0]->zero_point));
  TRY(note_conversion("Y", form->output_scale, form->output_zero_point));
  TRY(dequantize(form->editor, form->inputs[0], &a));
  TRY(dequantize(form->editor, form->inputs[1], &b));
  TRY(note(text));
  return apply(form->editor, NULL, "Sum", NULL, a, b, input_of(form->node, 2), &form->outputs[0]);
}

/* In training, Track gives A + B, and its statistic B becomes A * B. */
static frl_error* track_expand(void* text, const frl_training_form* form) {
  const frl_value *x = input_of(form->node, 0), *statistic = input_of(form->node, 1);
  REQUIRE(form->noise == NULL);
  TRY(note(text));
  TRY(apply(form->editor, NULL, "Mul", NULL, x, statistic, NULL, &form->next_inputs[1]));
  return apply(form->editor, NULL, "Add", NULL, x, statistic, NULL, &form->outputs[0]);
}

/* In training, Noisy adds its noise rounded down, which is nothing if the noise is within its range. */
static frl_error* noisy_expand(void* text, const frl_training_form* form) {
  const frl_value* zero = NULL;
  REQUIRE(form->noise != NULL);
  TRY(note(text));
  TRY(apply(form->editor, NULL, "Floor", NULL, form->noise, NULL, NULL, &zero));
  return apply(form->editor, NULL, "Add", NULL, input_of(form->node, 0), zero, NULL, &form->outputs[0]);
}

/* Stored is A + B. It asks that a Neg before B is not folded, and the pass "v2_stored" looks whether it was. */

static frl_error* stored_run(void* user_data, const frl_call* call) {
  const float *a = call->inputs[0]->data, *b = call->inputs[1]->data;
  (void)user_data;
  for (int64_t i = 0; i < call->outputs[0]->element_count; ++i) ((float*)call->outputs[0]->data)[i] = a[i] + b[i];
  return NULL;
}

static frl_error* stored_keeps(void* text, const frl_node* node, int64_t input, const frl_node* source,
                               const char* device, int32_t* out_kept) {
  REQUIRE(*out_kept == 0 && is_op(node, "Stored") && input == 1 && strcmp(device, "cpu") == 0);
  *out_kept = is_op(source, "Neg");
  return note(text);
}

static frl_error* find_stored(void* user_data, frl_pass_call* call) {
  (void)user_data;
  TRY(note_if_found(call, "v2::Stored(x, Neg(#w))", "unfolded: kept"));
  return note_if_found(call, "v2::Stored(x, #w)", "unfolded: folded");
}

static frl_error* add_all(frl_registrar* registrar) {
  static const frl_layout_v1 layout = {sizeof layout, .offer = ramp_offer, .rebuild = ramp_rebuild};
  TRY(add_op(registrar, pure_op("Ramp", 1), KERNEL(.run = ramp_run, .prepare = prepare_step),
             INTERFACE(FRL_LAYOUT_V1, &layout, "layout: offered")));

  static const frl_quantized_v1 quantized = {sizeof quantized, .expand = total_expand};
  TRY(add_op(registrar, pure_op("Total", 3), NULL, INTERFACE(FRL_QUANTIZED_V1, &quantized, "quantized: expanded")));

  static const frl_precision_v1 narrow = {sizeof narrow, .precision = FRL_PRECISION_NARROW};
  static const frl_precision_v1 as_inputs = {sizeof as_inputs, .precision = FRL_PRECISION_AS_INPUTS};
  static const frl_precision_v1 full = {sizeof full, .precision = FRL_PRECISION_FULL};
  TRY(add_op(registrar, pure_op("Narrow", 1), NULL, INTERFACE(FRL_PRECISION_V1, &narrow)));
  TRY(add_op(registrar, pure_op("AsInputs", 1), NULL, INTERFACE(FRL_PRECISION_V1, &as_inputs)));
  TRY(add_op(registrar, pure_op("Full", 1), NULL, INTERFACE(FRL_PRECISION_V1, &full)));

  static const frl_training_v1 track = {sizeof track, .statistics = FRL_BIT(1), .expand = track_expand};
  static const frl_training_v1 noisy = {sizeof noisy, .expand = noisy_expand};
  TRY(add_op(registrar, pure_op("Track", 2), NULL, INTERFACE(FRL_TRAINING_V1, &track, "training: tracked")));
  TRY(add_op(registrar, (frl_op_desc){.name = "Noisy", .input_count = 1, .flags = FRL_OP_RANDOM}, NULL,
             INTERFACE(FRL_TRAINING_V1, &noisy, "noise: given")));

  static const frl_unfolded_v1 unfolded = {sizeof unfolded, .keeps = stored_keeps};
  const frl_pass_desc pass = {sizeof pass, "v2_stored", .run = find_stored, .stage = FRL_STAGE_LOWERING};
  TRY(add_op(registrar, pure_op("Stored", 2), KERNEL(.run = stored_run),
             INTERFACE(FRL_UNFOLDED_V1, &unfolded, "unfolded: asked")));
  TRY(api->registrar_add_pass(registrar, &pass));

  /* The plugin v2_kernels, which is loaded after this one, has ops of both names. */
  TRY(add_op(registrar, (frl_op_desc){.name = "First", .input_count = 1, .flags = FRL_OP_YIELDS}, NULL, NULL));
  return add_op(registrar, (frl_op_desc){.name = "Second", .input_count = 1}, NULL, NULL);
}
