# Makes a man page of a template, in which ".include PAGE [HEADING]" stands for a page of the manual, or for one
# of its sections. It knows only the Markdown that the manual uses. A table becomes a list, to fit a terminal.
# Variables: docs, the manual's folder; version; confdir and docdir, where this build installs.

function relocate(text) {
    gsub("/etc/isoport", confdir, text)
    gsub("/usr/share/doc/isoport", docdir, text)
    return text
}

# An installed path can be longer than a line.
function breakable(text) {
    gsub("[[:alnum:]]/", "&\\:", text)
    return text
}

function escape(text,    out, at, character) {
    for (at = 1; at <= length(text); at++) {
        character = substr(text, at, 1)
        out = out (character in escapes ? escapes[character] : character)
    }
    return out
}

# `is_code` and `is_bold` last from one line to the next.
function inline(text,    out) {
    gsub(/\]\([^)]*\)/, "\001", text)
    while (match(text, /\[[^][]*\001/))
        text = substr(text, 1, RSTART - 1) substr(text, RSTART + 1, RLENGTH - 2) substr(text, RSTART + RLENGTH)
    while (match(text, is_code ? "`" : "`|[*][*]")) {
        out = out escape(substr(text, 1, RSTART - 1))
        if (RLENGTH == 1)
            is_code = !is_code
        else
            is_bold = !is_bold
        out = out (is_code || is_bold ? "\\fB" : "\\fR")
        text = substr(text, RSTART + RLENGTH)
    }
    return "\\&" breakable(out escape(text))
}

function begin(kind, request) {
    if (block == "example" && kind != "example")
        print ".EE\n.RE"
    if (block != kind && request)
        print request
    block = kind
}

function example(line) {
    begin("example", ".PP\n.RS 4\n.EX")
    print "\\&" escape(line)
}

# With more than two columns, a cell needs its column's title.
function row(line,    cells, count, column) {
    gsub(/\\\|/, "\002", line)
    count = split(line, cells, / *\| */) - 1
    for (column = 2; column <= count; column++)
        gsub(/\002/, "|", cells[column])
    if (block != "table") {
        begin("table", ".PP\n" inline(cells[2]) ":")
        for (column = 3; column <= count; column++)
            titles[column] = count > 3 && cells[column] != "" ? cells[column] ": " : ""
    } else if (cells[2] !~ /^[-:]+$/) {
        print ".TP\n" inline(cells[2])
        for (column = 3; column <= count; column++)
            if (cells[column] != "")
                print inline(titles[column] cells[column]) "\n.br"
    }
}

function convert(line) {
    if (line ~ /^```/) {
        is_fenced = !is_fenced
        begin("")
    } else if (is_fenced) {
        example(line)
    } else if (line == "" || line ~ /^# /) {
        begin("")
    } else if (sub(/^## /, "", line)) {
        gsub(/`/, "", line)
        print ".SH " escape(toupper(line))
    } else if (sub(/^###+ /, "", line)) {
        print ".SS " inline(line)
    } else if (line ~ /^\|/) {
        row(line)
    } else if (match(line, /^(-|[0-9]+\.) /)) {
        block = "text"
        print ".IP " (line ~ /^-/ ? "\\(bu" : substr(line, 1, RLENGTH)) " 3\n" inline(substr(line, RLENGTH + 1))
    } else if (block != "text" && sub(/^    /, "", line)) {
        example(line)
    } else {
        begin("text", ".PP")
        sub(/^ +/, "", line)
        print inline(line)
    }
}

function include(page, heading,    line, is_wanted, count) {
    for (is_wanted = heading == ""; (getline line <page) > 0;) {
        if (heading != "" && line ~ /^## /)
            is_wanted = line == "## " heading
        else if (is_wanted && ++count)
            convert(relocate(line))
    }
    close(page)
    begin("")
    if (!count) {
        print FILENAME ": there is no " page " " heading >"/dev/stderr"
        exit 1
    }
}

BEGIN {
    escapes["\\"] = "\\e"; escapes["-"] = "\\-"; escapes["'"] = "\\(aq"; escapes["\""] = "\\(dq"
    escapes["`"] = "\\(ga"; escapes["~"] = "\\(ti"; escapes["^"] = "\\(ha"
}

# No hyphens, and a ragged right margin. From 1.23, groff takes both from HY and AD again at each paragraph.
$1 == ".TH" { print $0 " \"\" \"isoport " version "\" isoport\n.nr HY 0\n.nh\n.ds AD l\n.ad l"; next }
$1 == ".include" { page = docs "/" $2; sub(/^[^ ]+ [^ ]+ ?/, ""); include(page, $0); next }
{ print breakable(relocate($0)) }
