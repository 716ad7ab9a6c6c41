/** @file Ferrule's C ABI, for applications and plugins alike. Its conventions are in base.h. */
#ifndef FERRULE_FERRULE_H
#define FERRULE_FERRULE_H

#include <ferrule/array.h>
#include <ferrule/attr.h>
#include <ferrule/base.h>
#include <ferrule/context.h>
#include <ferrule/cuda_expression.h>
#include <ferrule/device.h>
#include <ferrule/editor.h>
#include <ferrule/elementwise.h>
#include <ferrule/epilogue.h>
#include <ferrule/error.h>
#include <ferrule/format.h>
#include <ferrule/graph.h>
#include <ferrule/host_kernels.h>
#include <ferrule/kernel.h>
#include <ferrule/layout.h>
#include <ferrule/loader.h>
#include <ferrule/op.h>
#include <ferrule/pass.h>
#include <ferrule/plugin.h>
#include <ferrule/poll.h>
#include <ferrule/profile.h>
#include <ferrule/quantized.h>
#include <ferrule/run.h>
#include <ferrule/table.h>
#include <ferrule/traits.h>
#include <ferrule/type.h>

#endif
