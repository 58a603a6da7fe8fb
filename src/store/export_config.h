/* Making a Hugging Face config.json name the type that its weights were exported in. */
#ifndef MUSTER_STORE_EXPORT_CONFIG_H
#define MUSTER_STORE_EXPORT_CONFIG_H

#include "base/text.h"

/* Sets "dtype" and "torch_dtype", in the configurations of sub-models too, and adds them if the
 * outermost has neither. The rest keeps its layout. Text that is not a JSON object is left as it
 * is, and gives false. */
bool export_config_set_type(text *config, muster_type type);

#endif
