ferrule_add_op_plugin(ml)
