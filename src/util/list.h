/* A circular, intrusive, doubly linked list. A link that is in no list points to itself. */
#ifndef EVO_UTIL_LIST_H
#define EVO_UTIL_LIST_H

#include <stdbool.h>

struct evo_link {
    struct evo_link *next, *prev;
};

#define EVO_LIST_INIT(list)                                                                        \
    {                                                                                              \
        &(list), &(list)                                                                           \
    }

/* The loop body may remove `link`, but no other element. */
#define EVO_LIST_FOR_EACH(link, list)                                                              \
    for (struct evo_link * (link) = (list)->next, *link##_next = (link)->next; (link) != (list);   \
         (link) = link##_next, link##_next = (link)->next)

static inline void evo_list_init(struct evo_link *list)
{
    list->next = list->prev = list;
}

static inline bool evo_list_is_empty(const struct evo_link *list)
{
    return list->next == list;
}

static inline void evo_list_append(struct evo_link *list, struct evo_link *link)
{
    link->next = list;
    link->prev = list->prev;
    list->prev->next = link;
    list->prev = link;
}

static inline void evo_list_remove(struct evo_link *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    evo_list_init(link);
}

/* Appends all elements of `source` to `list`, and leaves `source` empty. */
static inline void evo_list_move_all(struct evo_link *list, struct evo_link *source)
{
    if (evo_list_is_empty(source))
        return;
    source->next->prev = list->prev;
    list->prev->next = source->next;
    source->prev->next = list;
    list->prev = source->prev;
    evo_list_init(source);
}

#endif
