/** @file Typed attributes of nodes, and typed options of passes and formats. */
#ifndef FERRULE_ATTR_H
#define FERRULE_ATTR_H

#include <ferrule/base.h>

FRL_BEGIN_DECLS

/** Attribute types, each with the fields of `frl_attr` that hold its value. */
enum {
  FRL_ATTR_INT = 1,     /**< `i` */
  FRL_ATTR_FLOAT = 2,   /**< `f`. An int is accepted in its place. */
  FRL_ATTR_STRING = 3,  /**< `s` */
  FRL_ATTR_INTS = 4,    /**< `ints`, `count` */
  FRL_ATTR_FLOATS = 5,  /**< `floats`, `count`. Ints are accepted in their place. */
  FRL_ATTR_STRINGS = 6, /**< `strings`, `count` */
  FRL_ATTR_BYTES = 7,   /**< `s`, `count`. A string is accepted in its place. */
  FRL_ATTR_ARRAY = 8,   /**< `array` */
  FRL_ATTR_GRAPH = 9    /**< `graph` */
};

enum {
  FRL_ATTR_REQUIRED = 1, /**< In a schema: it has no default and must be given. */
  FRL_ATTR_OPTIONAL = 2, /**< In a schema: it has no default and may be left out. */
  FRL_ATTR_DEFAULTED = 4 /**< On a node: it was not given, and this is the schema's default. */
};

/** A named value. In a schema it declares an attribute, and its value is the default. */
typedef struct frl_attr {
  uint64_t struct_size;
  const char* name;
  int64_t type;   /**< FRL_ATTR_INT to FRL_ATTR_GRAPH */
  uint64_t flags; /**< FRL_ATTR_REQUIRED to FRL_ATTR_DEFAULTED */
  int64_t i;
  double f;
  const char* s;
  int64_t count;
  const int64_t* ints;
  const double* floats;
  const char* const* strings;
  frl_array* array;
  frl_graph* graph;
  const char* doc; /**< In a schema; may be NULL. */
} frl_attr;

FRL_END_DECLS

#endif
