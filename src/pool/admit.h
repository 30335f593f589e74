/* The parts of admission control that other files of the pool use. Both functions require the
 * executor's lock. */
#ifndef EVO_POOL_ADMIT_H
#define EVO_POOL_ADMIT_H

#include "pool/item.h"

bool evo_pool_is_closed_to_item(const struct evo_item *item);
void evo_item_record_rejection(const struct evo_item *item, int status);

#endif
