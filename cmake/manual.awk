# Makes section 3 of the manual from the public headers:
#
#     awk -v folder=OUT -f cmake/manual.awk man/libstatedict.3 libstatedict/include/statedict/*.h
#
# NAME.h becomes statedict-NAME.3, with the date of the first file, and each function gets a page
# that links to it. A header's first sentence is its summary. A comment describes the declarations
# under it, up to a blank line or the next comment; in a struct or enum it describes one member.

function escaped(text) {
    gsub(/\\/, "&e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

# Sets the library's names and the names of manual pages in bold.
function marked(text) {
    while (match(text, /[a-z]+\.h/))
        text = substr(text, 1, RSTART - 1) "statedict-" substr(text, RSTART, RLENGTH - 2) "(3)" \
            substr(text, RSTART + RLENGTH)
    text = escaped(text)
    gsub(/(sd|SD)_[A-Za-z0-9_]+|[a-z][a-z\\-]+\([1-7]\)/, "\\fB&\\fR", text)
    return text
}

# A comment has paragraphs, items that start with "- ", and examples that are indented by four.
function prose(comment,    lines, count, i, line, gap, text) {
    count = split(comment, lines, "\n")
    for (i = 1; i < count; i++) {
        line = lines[i]
        if (line ~ /^    /)
            text = text gap ".nf\n" escaped(line) "\n.fi\n"
        else if (sub(/^- /, "", line))
            text = text ".IP \\(bu 2\n" marked(line) "\n"
        else if (sub(/^ */, "", line) && line != "")
            text = text gap marked(line) "\n"
        gap = line == "" ? ".PP\n" : ""
    }
    return text
}

function indented(text) {
    return text == "" ? "" : ".RS 4\n" text ".RE\n"
}

# A long declaration breaks only before a parameter.
function declaration(code) {
    gsub(/^ *(SD_API )?|,? *$/, "", code)
    gsub(/  +/, " ", code)
    code = escaped(code)
    gsub(/ /, "\\ ", code)
    gsub(/,\\ /, ", ", code)
    sub(/\(/, "(\\:", code)
    return ".in +8n\n.ti -8n\n\\fB" code "\\fR\n.in -8n\n"
}

function end_entry(text) {
    if (heads != "")
        body = body ".PP\n" heads indented(text)
    heads = comment = ""
}

function write_page(    file) {
    end_entry(prose(comment))
    file = folder "/" page ".3"
    print ".TH " toupper(page) " 3 \"" date "\" libstatedict\n.nh\n.ad l" > file
    print ".SH NAME\n" names "\n\\- " summary > file
    print ".SH SYNOPSIS\n.B #include <statedict/" header ">\n.SH DESCRIPTION" > file
    sub(/^\.PP\n/, "", body)
    print body ".SH SEE ALSO\n" marked("libstatedict(3)" included) > file
    close(file)
}

FILENAME !~ /\.h$/ { if (sub(/^\.Dd /, "")) date = $0; next }
FILENAME ~ /\/statedict\.h$/ || /clang-format|^SD_(BEGIN|END)_DECLS/ { next }

FNR == 1 {
    if (page != "")
        write_page()
    header = FILENAME
    sub(/.*\//, "", header)
    names = page = "statedict-" substr(header, 1, length(header) - 2)
    body = included = ""
}

in_comment || /^ *\/\*/ {
    if (!in_comment && type == "")
        end_entry(prose(comment))
    in_comment = !sub(/ *\*\/$/, "")
    sub(/^ *\/?\* ?/, "")
    comment = comment $0 "\n"
    next
}

/^#ifndef STATEDICT_/ {
    match(comment, /\.[ \n]/)
    summary = tolower(substr(comment, 1, 1)) substr(comment, 2, RSTART - 2)
    body = prose(substr(comment, RSTART + 2))
    comment = ""
}
/^#include <statedict\// { gsub(/.*\/|>/, ""); included = included ", " $0; next }
/^#define SD_[A-Z0-9_]+ [0-9]+$/ { heads = heads declaration($0) }
/^#define SD_[A-Z_]+\(/ && heads == "" { heads = declaration($1 " " $2) }
/^#/ { next }
/^$/ { if (type == "") end_entry(prose(comment)); next }

/^typedef (struct|enum) .*\{$/ {
    type = $3
    heads = heads declaration($2 " " type)
    members = comment == "" ? "" : prose(comment) ".sp\n"
    comment = ""
    next
}
/^\}/ { end_entry(members); type = ""; next }

# What is left is a declaration, which may take several lines and end in a comment.
{
    code = code " " $0
    note = ""
    if (match(code, / *\/\* .* \*\/$/)) {
        note = substr(code, RSTART)
        code = substr(code, 1, RSTART - 1)
        gsub(/^ *\/\* | \*\/$/, "", note)
        note = note "\n"
    }
    if (code ~ /\(/ && code !~ /;$/)
        next
    if (type != "") {
        members = members declaration(code) indented(prose(comment note))
        comment = ""
    } else {
        if (code ~ /_free\(/ && heads != "") # the comment is about the constructor above it
            end_entry(prose(comment))
        heads = heads declaration(code) indented(prose(note))
    }
    if (code ~ /^ SD_API / && match(code, /sd_[a-z0-9_]+\(/)) {
        name = substr(code, RSTART, RLENGTH - 1)
        names = names ",\n" name
        print ".so man3/" page ".3" > (folder "/" name ".3")
        close(folder "/" name ".3")
    }
    code = ""
}

END { write_page() }
