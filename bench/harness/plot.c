/* The background is transparent and every colour has medium luminance, so one file is readable on
 * light and dark pages. Each series also has its own marker shape. */
#include "harness/plot.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TEXT_COLOR "#7a7f87"

enum { MAX_PANELS = 12, MAX_COLUMNS = 3, MAX_RATE_TICKS = 5 };
/* Dimensions in pixels. */
enum {
    LEGEND_HEIGHT = 52,
    LEGEND_ENTRY_WIDTH = 140,
    PANEL_WIDTH = 300,
    PANEL_HEIGHT = 270,
    MARGIN_LEFT = 58,
    MARGIN_TOP = 30,
    AXES_WIDTH = 222,
    AXES_HEIGHT = 192,
    LABEL_WIDTH = 15,
    LABEL_HEIGHT = 11
};

typedef struct series {
    const char *name_prefix; /* Selects the contestants of the series. */
    const char *legend;
    const char *color;
    const char *marker_path; /* SVG path commands, relative to the data point. */
} series;

/* In drawing order. */
static const series all_series[] = {
    {"libuv-", "libuv", "#c77410", "m-3.5 -3.5h7v7h-7z"},
    {"libdispatch", "libdispatch", "#b060c8", "m0 -6l6 10h-12z"},
    {"fixed-", "fixed pool", "#3383d6", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0z"},
    {"adaptive", "adaptive pool", "#1a9c5b", "m0 -8l8 8l-8 8l-8 -8z"},
};

typedef struct data_point {
    const contestant *contestant;
    double rate;
    double latency_ms;
} data_point;

typedef struct panel {
    const char *title;
    int point_count;
    data_point points[MAX_CONTESTANTS];
    double max_rate;
} panel;

typedef struct position {
    double x;
    double y;
} position;

/* The markers and labels of one panel, which a new label must not overlap. */
typedef struct occupied_positions {
    int count;
    position centers[2 * MAX_CONTESTANTS];
} occupied_positions;

static struct {
    const char *path;
    FILE *file;
    int cpu_count;
    int panel_count;
    panel panels[MAX_PANELS];
    /* The range of the latency axis, as powers of 10 of milliseconds. All panels share it. */
    int min_exponent;
    int max_exponent;
} plot = {.max_exponent = 1};

void plot_open(const char *path, int cpu_count)
{
    plot.cpu_count = cpu_count;
    plot.path = path;
    plot.file = fopen(path, "a");
    require_success(plot.file, path);
}

void plot_add_panel(const row *benchmark, row_result *results, int result_count)
{
    if (plot.panel_count == MAX_PANELS)
        exit_with_error("a plot may have at most %d panels", MAX_PANELS);
    panel *self = &plot.panels[plot.panel_count++];
    self->title = benchmark->plot_title;
    for (row_result *result = results; result < results + result_count; result++) {
        data_point point = {result->contestant, get_median(result, METRIC_RATE),
                            get_median(result, METRIC_LOOP_P99)};
        self->points[self->point_count++] = point;
        self->max_rate = fmax(self->max_rate, point.rate);
        plot.min_exponent = (int)fmin(plot.min_exponent, floor(log10(point.latency_ms)));
        plot.max_exponent = (int)fmax(plot.max_exponent, ceil(log10(point.latency_ms)));
    }
}

/* Returns 1, 2 or 5 times a power of 10. */
static double get_rate_step(const panel *self)
{
    double min_step = self->max_rate / MAX_RATE_TICKS;
    double power = pow(10, floor(log10(min_step)));
    return power * (min_step <= 2 * power ? 2 : min_step <= 5 * power ? 5 : 10);
}

static double get_x(double latency_ms)
{
    return AXES_WIDTH * (log10(latency_ms) - plot.min_exponent) /
           (plot.max_exponent - plot.min_exponent);
}

/* The axis extends beyond `max_rate`, to leave space for labels. */
static double get_y(const panel *self, double rate)
{
    return AXES_HEIGHT * (1 - rate / (1.12 * self->max_rate));
}

static bool is_in_series(const data_point *point, const series *style)
{
    return strncmp(point->contestant->name, style->name_prefix, strlen(style->name_prefix)) == 0;
}

static void write_marker(const series *style, double x, double y)
{
    fprintf(plot.file, "<path d='M%.1f %.1f%s' fill='%s'/>\n", x, y, style->marker_path,
            style->color);
}

static void write_grid_line(double x, double y, int width, int height)
{
    fprintf(plot.file, "<path d='M%.1f %.1fl%d %d' stroke='" TEXT_COLOR "' opacity='0.3'/>\n", x, y,
            width, height);
}

static void write_axes(const panel *self)
{
    fprintf(plot.file, "<text x='%d' y='-10' font-size='13' font-weight='bold'>%s</text>\n",
            AXES_WIDTH / 2, self->title);
    fprintf(plot.file, "<text x='%d' y='%d'>Loop p99 latency, ms</text>\n", AXES_WIDTH / 2,
            AXES_HEIGHT + 32);
    fprintf(plot.file, "<text transform='translate(-42 %d) rotate(-90)'>Jobs/s</text>\n",
            AXES_HEIGHT / 2);
    for (int exponent = plot.min_exponent; exponent <= plot.max_exponent; exponent++) {
        double latency_ms = pow(10, exponent);
        write_grid_line(get_x(latency_ms), 0, 0, AXES_HEIGHT);
        fprintf(plot.file, "<text x='%.1f' y='%d'>%g</text>\n", get_x(latency_ms), AXES_HEIGHT + 16,
                latency_ms);
    }
    double step = get_rate_step(self);
    for (int i = 0; get_y(self, i * step) >= 0; i++) {
        double rate = i * step;
        bool uses_thousands = rate >= 1000;
        write_grid_line(0, get_y(self, rate), AXES_WIDTH, 0);
        fprintf(plot.file, "<text x='-6' y='%.1f' text-anchor='end'>%g%s</text>\n",
                get_y(self, rate) + 4, uses_thousands ? rate / 1000 : rate,
                uses_thousands ? "k" : "");
    }
}

static position get_position(const panel *self, const data_point *point)
{
    return (position){get_x(point->latency_ms), get_y(self, point->rate)};
}

static bool is_label_position_free(const occupied_positions *occupied, position center)
{
    for (int i = 0; i < occupied->count; i++)
        if (fabs(occupied->centers[i].x - center.x) < LABEL_WIDTH &&
            fabs(occupied->centers[i].y - center.y) < LABEL_HEIGHT)
            return false;
    return center.y + LABEL_HEIGHT / 2.0 < AXES_HEIGHT;
}

/* Writes `thread_count` on the first free side of `marker`, or omits it if no side is free. */
static void write_label(occupied_positions *occupied, position marker, int thread_count,
                        const series *style)
{
    static const position offsets[] = {
        {0, -LABEL_HEIGHT - 1}, {LABEL_WIDTH + 1, 0}, {-LABEL_WIDTH - 1, 0}, {0, LABEL_HEIGHT + 1}};
    for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
        position center = {marker.x + offsets[i].x, marker.y + offsets[i].y};
        if (!is_label_position_free(occupied, center))
            continue;
        occupied->centers[occupied->count++] = center;
        fprintf(plot.file, "<text x='%.1f' y='%.1f' font-size='10' fill='%s'>%d</text>\n", center.x,
                center.y + 4, style->color, thread_count);
        return;
    }
}

/* Points that have a thread count are labelled, and connected in the order of `contestants`. */
static void write_series(const panel *self, const series *style, occupied_positions *occupied)
{
    const data_point *previous = NULL;
    for (const data_point *point = self->points; point < self->points + self->point_count;
         point++) {
        if (!is_in_series(point, style))
            continue;
        position marker = get_position(self, point);
        write_marker(style, marker.x, marker.y);
        if (point->contestant->thread_count == 0)
            continue;
        write_label(occupied, marker, point->contestant->thread_count, style);
        if (previous) {
            position start = get_position(self, previous);
            fprintf(plot.file, "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s' opacity='0.6'/>\n",
                    start.x, start.y, marker.x, marker.y, style->color);
        }
        previous = point;
    }
}

static void write_panel(const panel *self)
{
    occupied_positions occupied = {0};
    for (int i = 0; i < self->point_count; i++)
        occupied.centers[occupied.count++] = get_position(self, &self->points[i]);
    write_axes(self);
    for (size_t i = 0; i < ARRAY_LENGTH(all_series); i++)
        write_series(self, &all_series[i], &occupied);
}

static bool has_series(const panel *self, const series *style)
{
    for (int i = 0; i < self->point_count; i++)
        if (is_in_series(&self->points[i], style))
            return true;
    return false;
}

/* All panels have the same contestants. */
static void write_legend(void)
{
    int x = MARGIN_LEFT;
    for (size_t i = ARRAY_LENGTH(all_series); i-- > 0;) {
        if (!has_series(&plot.panels[0], &all_series[i]))
            continue;
        write_marker(&all_series[i], x + 8, 18);
        fprintf(plot.file, "<text x='%d' y='22' font-size='13' text-anchor='start'>%s</text>\n",
                x + 22, all_series[i].legend);
        x += LEGEND_ENTRY_WIDTH;
    }
    fprintf(plot.file,
            "<text x='%d' y='42' text-anchor='start'>Numbers are thread counts. The upper left is"
            " best. Measured on %d CPU%s.</text>\n",
            MARGIN_LEFT, plot.cpu_count, plot.cpu_count == 1 ? "" : "s");
}

void plot_write(void)
{
    int width = MAX_COLUMNS * PANEL_WIDTH;
    int height = LEGEND_HEIGHT + (plot.panel_count + MAX_COLUMNS - 1) / MAX_COLUMNS * PANEL_HEIGHT;
    /* ftruncate() fails with EINVAL for a pipe or a device, which needs no truncation. */
    require_success(ftruncate(fileno(plot.file), 0) == 0 || errno == EINVAL, plot.path);
    fprintf(plot.file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'"
            " font-family='sans-serif' font-size='11' text-anchor='middle' fill='" TEXT_COLOR "'>\n"
            "<title>Throughput against loop latency, by pool size</title>\n",
            width, height, width, height);
    write_legend();
    for (int i = 0; i < plot.panel_count; i++) {
        fprintf(plot.file, "<g transform='translate(%d %d)'>\n",
                i % MAX_COLUMNS * PANEL_WIDTH + MARGIN_LEFT,
                LEGEND_HEIGHT + i / MAX_COLUMNS * PANEL_HEIGHT + MARGIN_TOP);
        write_panel(&plot.panels[i]);
        fputs("</g>\n", plot.file);
    }
    fputs("</svg>\n", plot.file);
    require_success(!ferror(plot.file) && fclose(plot.file) == 0, plot.path);
}
