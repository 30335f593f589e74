/* Validating a pool's or lane's config, and applying its defaults. */
#ifndef EVO_POOL_SETTINGS_H
#define EVO_POOL_SETTINGS_H

#include "pool/executor.h"

/* The next three functions return 0, or -EINVAL after logging the invalid field and its value. */

/* Validates and applies defaults to the fields that evo_pool_reconfigure() can change. */
int evo_settings_resolve_mutable(evo_pool_config *config, const char *call);
/* Validates and applies defaults to the remaining fields. */
int evo_settings_resolve_immutable(evo_pool_config *config, const char *call);

int evo_settings_check_lane(const evo_lane_config *config, const char *call);

/* Converts `setting`, a `queue_capacity` or `backlog` value, to a number of tasks. */
size_t evo_settings_get_capacity(int setting);

struct evo_limits evo_settings_get_limits(const evo_pool_config *config);

#endif
