/* The rank-to-rank matrix, as a page. */
#include "e2c/base/html.h"
#include "e2c/trace/show.h"

#include <inttypes.h>
#include <math.h>

enum { PLOT = 640, MARGIN = 64, MAX_LABELS = 16, LEGEND_STEPS = 5 };

static const char STYLE[] =
    "body{font:15px/1.5 system-ui,sans-serif;color:#1c2430;max-width:60em;margin:2em auto;"
    "padding:0 1em}h1{font-size:1.5em}h2{font-size:1.15em;margin-top:1.6em}"
    "svg{max-width:100%;height:auto}svg text{font-size:12px;fill:#1c2430}"
    "rect:hover{stroke:#d9480f;stroke-width:2}table{border-collapse:collapse}"
    "td,th{padding:.15em .9em;text-align:right;border-bottom:1px solid #dde2e8}"
    "td:first-child,th:first-child{text-align:left}"
    ".caveat{background:#fff4d6;padding:.5em .9em}";

/* `level` is 0 to 1. */
static void add_fill(struct buffer *out, double level)
{
    html_printf(out, " fill=\"hsl(212,70%%,%.0f%%)\"", 86 - 64 * level);
}

static void add_block(struct buffer *out, const struct trace_totals *totals, int ranks, int index)
{
    int first = index * totals->block;
    int last = first + totals->block < ranks ? first + totals->block - 1 : ranks - 1;
    if (first == last)
        html_printf(out, "rank %d", first);
    else
        html_printf(out, "ranks %d-%d", first, last);
}

static void add_axes(struct buffer *out, const struct trace_totals *totals, double cell)
{
    html_printf(out,
                "<g text-anchor=\"middle\"><text x=\"%d\" y=\"16\">Receiver</text>"
                "<text transform=\"translate(14,%d) rotate(-90)\">Sender</text></g>\n",
                MARGIN + PLOT / 2, MARGIN + PLOT / 2);
    for (int i = 0; i < totals->side; i += (totals->side + MAX_LABELS - 1) / MAX_LABELS) {
        double middle = MARGIN + (i + 0.5) * cell;
        html_printf(out,
                    "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%d</text>"
                    "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%d</text>\n",
                    middle, MARGIN - 8, i * totals->block, MARGIN - 8, middle + 4,
                    i * totals->block);
    }
    html_printf(out, "<path d=\"M%d %dh%dv%dh-%dz\" fill=\"none\" stroke=\"#9aa4b1\"/>\n", MARGIN,
                MARGIN, PLOT, PLOT, PLOT);
}

static void add_legend(struct buffer *out, double maximum)
{
    int left = MARGIN + PLOT + 20;
    html_printf(out, "<text x=\"%d\" y=\"%d\">Bytes</text>\n", left, MARGIN - 8);
    for (int i = 0; i < LEGEND_STEPS; i++) {
        double level = 1 - (double)i / (LEGEND_STEPS - 1);
        html_printf(out, "<path d=\"M%d %dh18v24h-18z\"", left, MARGIN + 24 * i);
        add_fill(out, level);
        html_printf(out, "/><text x=\"%d\" y=\"%d\">%.0f</text>\n", left + 24, MARGIN + 24 * i + 16,
                    level * maximum);
    }
}

static void add_matrix(struct buffer *out, const struct trace_totals *totals, int ranks)
{
    int side = totals->side;
    double cell = (double)PLOT / side, maximum = 0;
    bool has_messages = false;
    for (int i = 0; i < side * side; i++) {
        maximum = fmax(maximum, totals->matrix[i].bytes);
        has_messages |= totals->matrix[i].messages > 0;
    }
    if (!has_messages) {
        html_printf(out, "<p>There were none.</p>\n");
        return;
    }
    html_printf(out,
                "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"Bytes from rank to rank\">\n",
                PLOT + MARGIN + 170, PLOT + MARGIN + 4);
    for (int i = 0; i < side * side; i++) {
        const struct traffic *traffic = &totals->matrix[i];
        int from = i / side, to = i % side;
        if (traffic->messages == 0)
            continue;
        html_printf(out, "<rect x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\"",
                    MARGIN + to * cell, MARGIN + from * cell, cell, cell);
        add_fill(out, maximum > 0 ? traffic->bytes / maximum : 0);
        html_printf(out, "><title>");
        add_block(out, totals, ranks, from);
        html_printf(out, " to ");
        add_block(out, totals, ranks, to);
        html_printf(out, ": %.0f bytes in %" PRIu64 " messages</title></rect>\n", traffic->bytes,
                    traffic->messages);
    }
    add_axes(out, totals, cell);
    add_legend(out, maximum);
    html_printf(out, "</svg>\n");
}

static void add_table(struct buffer *out, const struct trace_totals *totals)
{
    autovalue struct value *rows = trace_totals_create_table(totals);
    const char *tag = "th";
    html_printf(out, "<table>\n");
    LIST_EACH (row, rows) {
        html_printf(out, "<tr>");
        LIST_EACH (cell, row)
            html_printf(out, "<%s>%s</%s>", tag, value_get_text(cell), tag);
        html_printf(out, "</tr>\n");
        tag = "td";
    }
    html_printf(out, "</table>\n");
}

void trace_add_html(struct buffer *out, const struct trace_info *info,
                    const struct trace_totals *totals)
{
    autofree char *headline = trace_format_headline(info);
    autofree char *mpi_time = trace_format_mpi_time(info);
    autovalue struct value *caveats = trace_list_caveats(info);
    html_printf(out, TRACE_PAGE_OPENING "%s</title><style>", info->program);
    buffer_add_text(out, STYLE);
    html_printf(out, "</style></head><body>\n<h1>MPI trace of %s</h1>\n<p>%s.<br>%s.</p>\n",
                info->program, headline, mpi_time);
    LIST_EACH (caveat, caveats)
        html_printf(out, "<p class=\"caveat\">Note: %s.</p>\n", value_get_text(caveat));
    html_printf(out, "<h2>Point-to-point messages</h2>\n<p>Ranks are those of the world. Point at "
                     "a cell for its figures. Collectives are only in the table below, since MPI "
                     "chooses their routes.</p>\n");
    if (totals->unattributed_count > 0)
        html_printf(out, "<p class=\"caveat\">%" PRIu64 " messages had no known receiver.</p>\n",
                    totals->unattributed_count);
    add_matrix(out, totals, info->ranks);
    html_printf(out, "<h2>Calls</h2>\n");
    add_table(out, totals);
    html_printf(out, "<p>%s</p>\n</body></html>\n", TRACE_BYTES_NOTE);
}
