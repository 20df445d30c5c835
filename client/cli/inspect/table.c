#include "client/cli/inspect/table.h"

#include "proto/query.h"
#include "proto/writer.h"

#include <stdlib.h>

/* A cell wider than MAX_PADDED_WIDTH does not widen its column, or it would push every row off the screen. */
enum { MAX_PADDED_WIDTH = 60, COLUMN_SPACING = 2, MAX_KEYS = 32 };

enum { BY_SORT_KEY, BY_TIE_KEY, SORT_KEYS };

struct table_row {
    uint64_t sort_values[SORT_KEYS]; /* a number, or the offset of a string in `values` */
    uint32_t start;                  /* the offset of the row in `values` */
    uint8_t types[SORT_KEYS];        /* the cell type of each of sort_values */
};

static struct table_row *rows_of(const struct listing_table *table) {
    return (struct table_row *)(void *)table->rows.data;
}

static size_t row_count(const struct listing_table *table) {
    return table->rows.size / sizeof(struct table_row);
}

static bool is_same_text(const struct token *left, const struct token *right) {
    return left->size == right->size && memcmp(left->bytes, right->bytes, left->size) == 0;
}

static bool has_column(const struct listing_table *table, const struct token *key) {
    for (size_t index = 0; index < table->column_count; index++)
        if (is_same_text(&table->columns[index], key))
            return true;
    return false;
}

void table_add_column(struct listing_table *table, const char *key, size_t size) {
    struct token column = {TOKEN_STR, .size = (uint32_t)size, .bytes = (const uint8_t *)key};
    if (!has_column(table, &column) && table->column_count < TABLE_MAX_COLUMNS)
        table->columns[table->column_count++] = column;
}

/* Order */

static struct cell sort_cell(const struct listing_table *table, const struct table_row *row, size_t level) {
    return row->types[level] == CELL_TEXT
               ? cell_text((const char *)table->values.data + row->sort_values[level])
           : row->types[level] == CELL_NUMBER ? cell_number(row->sort_values[level])
                                              : (struct cell){0};
}

static int compare_rows(const void *left, const void *right, void *context) {
    const struct listing_table *table = context;
    int order = 0;
    for (size_t level = 0; level < SORT_KEYS && !order; level++)
        order = cell_compare(sort_cell(table, left, level), sort_cell(table, right, level),
                             level == BY_SORT_KEY && table->descending);
    return order;
}

static void sort_and_prune(struct listing_table *table) {
    if (row_count(table))
        qsort_r(rows_of(table), row_count(table), sizeof(struct table_row), compare_rows, table);
    table->is_pruned = row_count(table) >= table->limit;
    if (table->is_pruned)
        table->rows.size = table->limit * sizeof(struct table_row);
}

static void set_sort_value(struct listing_table *table, struct table_row *row, size_t level,
                           struct token value) {
    if (value.type == TOKEN_STR) {
        row->types[level] = CELL_TEXT;
        row->sort_values[level] = table->values.size;
        buffer_append(&table->values, value.bytes, value.size);
        buffer_append(&table->values, "", 1);
    } else if (value.type != TOKEN_NIL) {
        row->types[level] = CELL_NUMBER;
        row->sort_values[level] = value.type == TOKEN_BOOL ? value.boolean : value.uint;
    }
}

/* Stores a row's values, and the keys too if it is the first row. Fills in the values to sort by. */
static void store_values(struct listing_table *table, struct reader map,
                         struct token sort_values[SORT_KEYS]) {
    bool is_first = !table->keys.size;
    struct token key;
    reader_next(&map, &key);
    for (struct reader value; next_pair(&map, &key, &value);) {
        buffer_append(&table->values, value.at, reader_left(&value));
        if (is_first)
            write_str(&table->keys, key.bytes, key.size);
        if (token_equals(&key, table->sort_key))
            reader_next(&value, &sort_values[BY_SORT_KEY]);
        else if (token_equals(&key, table->tie_key) ||
                 (sort_values[BY_TIE_KEY].type == TOKEN_NIL && token_equals(&key, "name")))
            reader_next(&value, &sort_values[BY_TIE_KEY]);
    }
}

int table_add_row(struct cli *cli, void *context, struct reader map) {
    struct listing_table *table = context;
    struct table_row row = {.start = (uint32_t)table->values.size};
    struct token sort_values[SORT_KEYS] = {0};
    store_values(table, map, sort_values);
    for (size_t level = 0; level < SORT_KEYS; level++)
        set_sort_value(table, &row, level, sort_values[level]);
    if (table->keys.failed || table->values.failed || table->values.size > UINT32_MAX)
        return cli_fail_no_memory(cli);
    if (table->is_pruned && compare_rows(&row, &rows_of(table)[table->limit - 1], table) >= 0)
        table->values.size = row.start;
    else
        buffer_append(&table->rows, &row, sizeof row);
    if (row_count(table) / 2 >= table->limit)
        sort_and_prune(table);
    return table->rows.failed ? cli_fail_no_memory(cli) : 0;
}

static struct reader row_values(const struct listing_table *table, size_t row) {
    size_t start = rows_of(table)[row].start;
    return reader_of(table->values.data + start, table->values.size - start);
}

/* Columns */

static void append_number(struct buffer *out, uint64_t number) {
    char digits[20], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    buffer_append(out, first, (size_t)(digits + sizeof digits - first));
}

static void append_cell(struct buffer *out, struct reader *values) {
    struct token value;
    reader_next(values, &value);
    if (value.type == TOKEN_STR && value.size) {
        append_token(out, "", &value);
    } else if (value.type == TOKEN_UINT) {
        append_number(out, value.uint);
    } else if (value.type == TOKEN_BOOL) {
        buffer_append_text(out, value.boolean ? "true" : "false");
    } else if (value.type == TOKEN_ARRAY && value.size) {
        for (uint32_t index = 0; index < value.size; index++) {
            buffer_append_text(out, index ? "," : "");
            append_cell(out, values);
        }
    } else {
        buffer_append_text(out, "-");
    }
}

struct table_layout {
    size_t count, key_count;
    struct column_layout {
        size_t position; /* index among a row's values; MAX_KEYS if rows lack the key */
        size_t width;
        bool is_numeric, has_values;
    } columns[TABLE_MAX_COLUMNS];
    struct buffer cell;
};

static void locate_columns(const struct listing_table *table, struct table_layout *layout) {
    layout->count = table->column_count;
    for (size_t index = 0; index < layout->count; index++)
        layout->columns[index] =
            (struct column_layout){.position = MAX_KEYS, .width = table->columns[index].size};
    if (!table->keys.size)
        return;
    struct reader keys = reader_of(table->keys.data, table->keys.size);
    for (struct token key; layout->key_count < MAX_KEYS && reader_next(&keys, &key); layout->key_count++)
        for (size_t index = 0; index < layout->count; index++)
            if (is_same_text(&key, &table->columns[index]))
                layout->columns[index].position = layout->key_count;
}

static void find_cells(const struct table_layout *layout, struct reader values, struct reader *cells) {
    struct reader all[MAX_KEYS];
    for (size_t position = 0; position < layout->key_count; position++)
        next_value(&values, &all[position]);
    for (size_t index = 0; index < layout->count; index++) {
        size_t position = layout->columns[index].position;
        cells[index] = position < layout->key_count ? all[position] : reader_of("\xc0", 1); /* nil */
    }
}

/* Formats a value into `layout->cell`, and returns its width. */
static size_t format_cell(struct table_layout *layout, struct reader cell) {
    layout->cell.size = 0;
    append_cell(&layout->cell, &cell);
    return text_width(layout->cell.data, &(size_t){layout->cell.size}, SIZE_MAX);
}

static void measure_columns(const struct listing_table *table, struct table_layout *layout) {
    for (size_t row = 0; row < row_count(table); row++) {
        struct reader cells[TABLE_MAX_COLUMNS];
        find_cells(layout, row_values(table, row), cells);
        for (size_t index = 0; index < layout->count; index++) {
            struct column_layout *column = &layout->columns[index];
            size_t width = format_cell(layout, cells[index]);
            if (width > column->width && width <= MAX_PADDED_WIDTH)
                column->width = width;
            struct token value;
            reader_next(&cells[index], &value);
            column->is_numeric |= value.type == TOKEN_UINT;
            column->has_values |= value.type != TOKEN_NIL && (value.type != TOKEN_ARRAY || value.size);
        }
    }
}

static int print_cells(struct cli *cli, struct table_layout *layout, const struct reader *cells) {
    size_t spaces = 0;
    for (size_t index = 0; index < layout->count; index++) {
        const struct column_layout *column = &layout->columns[index];
        size_t width = format_cell(layout, cells[index]);
        size_t padding = width < column->width ? column->width - width : 0;
        for (spaces += column->is_numeric ? padding : 0; spaces; spaces--)
            buffer_append(&cli->output, " ", 1);
        buffer_append(&cli->output, layout->cell.data, layout->cell.size);
        spaces = COLUMN_SPACING + (column->is_numeric ? 0 : padding);
    }
    return layout->cell.failed ? cli_fail_no_memory(cli) : cli_end_line(cli);
}

static int print_headings(struct cli *cli, const struct listing_table *table, struct table_layout *layout) {
    scoped_buffer headings = {0};
    struct reader cells[TABLE_MAX_COLUMNS];
    for (size_t index = 0; index < layout->count; index++)
        write_str(&headings, table->columns[index].bytes, table->columns[index].size);
    if (headings.failed)
        return cli_fail_no_memory(cli);
    struct reader reader = reader_of(headings.data, headings.size);
    for (size_t index = 0; index < layout->count; index++)
        next_value(&reader, &cells[index]);
    return print_cells(cli, layout, cells);
}

static int print_columns(struct cli *cli, struct listing_table *table) {
    size_t always_shown = table->column_count;
    for (size_t index = 0; table->optional_columns && index < TABLE_OPTIONAL_COLUMNS; index++)
        if (table->optional_columns[index])
            table_add_column(table, table->optional_columns[index], strlen(table->optional_columns[index]));
    struct table_layout layout = {0};
    text_use_utf8();
    locate_columns(table, &layout);
    measure_columns(table, &layout);
    layout.count = always_shown;
    for (size_t index = always_shown; index < table->column_count; index++) {
        if (!layout.columns[index].has_values)
            continue;
        table->columns[layout.count] = table->columns[index];
        layout.columns[layout.count++] = layout.columns[index];
    }
    int status = print_headings(cli, table, &layout);
    for (size_t row = 0; row < row_count(table) && !status; row++) {
        struct reader cells[TABLE_MAX_COLUMNS];
        find_cells(&layout, row_values(table, row), cells);
        status = print_cells(cli, &layout, cells);
    }
    buffer_deinit(&layout.cell);
    return status;
}

/* JSON */

static int print_object(struct cli *cli, const struct listing_table *table, struct reader values) {
    struct reader keys = reader_of(table->keys.data, table->keys.size), key, value;
    for (const char *opening = "{"; next_value(&keys, &key) && next_value(&values, &value); opening = ",") {
        buffer_append_text(&cli->output, opening);
        int status = cli_append_json(cli, key);
        buffer_append_text(&cli->output, ":");
        if (status || (status = cli_append_json(cli, value)))
            return status;
    }
    buffer_append_text(&cli->output, "}");
    return cli->output.size >= OUTPUT_BATCH ? cli_flush(cli) : 0;
}

int table_print(struct cli *cli, struct listing_table *table) {
    sort_and_prune(table);
    if (!cli->options[OPTION_JSON].text)
        return print_columns(cli, table);
    int status = 0;
    buffer_append_text(&cli->output, "[");
    for (size_t row = 0; row < row_count(table) && !status; row++) {
        buffer_append_text(&cli->output, row ? "," : "");
        status = print_object(cli, table, row_values(table, row));
    }
    return status ? status : cli_print(cli, "]");
}

void table_deinit(struct listing_table *table) {
    buffer_deinit(&table->keys);
    buffer_deinit(&table->values);
    buffer_deinit(&table->rows);
}
