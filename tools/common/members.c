#include "common/members.h"

#include "common/json.h"
#include "common/messages.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "common/text.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

sd_status list_members(sd_contents **out, const char *input, sd_error *err)
{
    *out = NULL;
    if (cli.open.member || !can_be_reread(input))
        return SD_OK;
    waiting_start("Reading");
    sd_status status = sd_contents_new(out, input, &cli.open, err);
    waiting_end();
    return status;
}

size_t count_checkpoints(const sd_contents *contents)
{
    size_t count = 0;
    for (size_t i = 0; i < sd_contents_count(contents); i++)
        count += !sd_contents_at(contents, i)->what;
    return count;
}

static size_t usual_index(const sd_contents *contents)
{
    size_t i = 0;
    while (i < sd_contents_count(contents) && !sd_contents_at(contents, i)->is_usual)
        i++;
    return i;
}

const sd_member *usual_member(const sd_contents *contents)
{
    return sd_contents_at(contents, usual_index(contents));
}

static bool lies_within(const char *raw_name, const char *part)
{
    const char *name = escaped(raw_name);
    size_t size = strlen(part);
    return strncmp(name, part, size) == 0 && (name[size] == '\0' || name[size] == '/');
}

bool is_listed(const sd_contents *contents, const sd_member *member, const sd_omission *unread)
{
    for (size_t i = 0; contents && unread->file && i < sd_contents_count(contents); i++) {
        const sd_member *other = sd_contents_at(contents, i);
        if (lies_within(other->name, unread->file) ||
            (other->file == member->file && other->name_in_file &&
             lies_within(other->name_in_file, unread->file)))
            return true;
    }
    return false;
}

sd_status open_member(sd_checkpoint **out, const char *file, const char *member, sd_error *err)
{
    const char *given = cli.open.member;
    cli.open.member = member;
    sd_status status = cli_open(out, file, err);
    cli.open.member = given;
    return status;
}

const char *member_label(const char *file)
{
    return cli.open.member ? formatted("%s, member '%s'", file, cli.open.member) : file;
}

void print_member_heading(const char *name, bool is_first)
{
    printf("%s%sMember '%s'%s\n", is_first ? "" : "\n", paint(stdout, BOLD), escaped(name),
           paint(stdout, PLAIN));
}

void report_member_error(const char *name, const sd_error *err, bool ends_document)
{
    bool json = cli.json;
    sd_error named;
    refuse(&named, err->status, formatted("member '%s'", name), err->message, advice_for(err));
    cli.json &= ends_document;
    report_error(&named);
    cli.json = json;
}

static void add_pair(member_pairs *pairs, size_t a, size_t b)
{
    member_pair pair = {
        {sd_contents_at(pairs->contents[0], a), sd_contents_at(pairs->contents[1], b)}};
    if (!pair.sides[0] || !pair.sides[1] || pair.sides[0]->what || pair.sides[1]->what)
        return;
    pairs->items[pairs->count++] = pair;
    pairs->paired[0][a] = pairs->paired[1][b] = true;
}

sd_status pair_members(member_pairs *pairs, char *const inputs[2], sd_error *err)
{
    for (size_t side = 0; side < 2; side++) {
        sd_status status = list_members(&pairs->contents[side], inputs[side], err);
        if (!pairs->contents[side])
            return status;
        pairs->paired[side] = must(calloc(sd_contents_count(pairs->contents[side]) + 1, 1));
    }
    const sd_contents *a = pairs->contents[0];
    const sd_contents *b = pairs->contents[1];
    pairs->items = must(calloc(sd_contents_count(a) + 1, sizeof *pairs->items));
    add_pair(pairs, usual_index(a), usual_index(b));
    json_t *in_b = must(json_object());
    for (size_t i = 0; i < sd_contents_count(b); i++)
        json_set(in_b, sd_contents_at(b, i)->name, json_count(i));
    for (size_t i = 0; i < sd_contents_count(a); i++) {
        const json_t *found = json_object_get(in_b, sd_contents_at(a, i)->name);
        size_t match = (size_t)json_integer_value(found);
        if (found && !(sd_contents_at(a, i)->is_usual && sd_contents_at(b, match)->is_usual))
            add_pair(pairs, i, match);
    }
    json_decref(in_b);
    return SD_OK;
}

void member_pairs_free(member_pairs *pairs)
{
    for (size_t side = 0; side < 2; side++) {
        sd_contents_free(pairs->contents[side]);
        free(pairs->paired[side]);
    }
    free(pairs->items);
}
