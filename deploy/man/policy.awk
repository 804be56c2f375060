# Makes postern-policy(5) from docs/policy.md. It reads headings, paragraphs, lists, code, links and
# tables. A table becomes a list, since its cells are too long for a terminal's columns.

# A link to another page keeps that page's name.
function without_links(text,    result, link, page) {
    while (match(text, /\[[^][]+\]\([^)]+\)/)) {
        result = result substr(text, 1, RSTART - 1)
        link = page = substr(text, RSTART + 1, RLENGTH - 2)
        text = substr(text, RSTART + RLENGTH)
        sub(/\]\(.*/, "", link)
        sub(/.*\]\(/, "", page)
        sub(/#.*/, "", page)
        result = result link (page == "" ? "" : " (" page ")")
    }
    return result text
}

function inline(text,    parts, count, i, result) {
    count = split(without_links(text), parts, "`")
    for (i = 1; i <= count; i++) {
        if (i % 2)
            gsub(/\*\*/, "", parts[i])
        result = result (i % 2 ? escape(parts[i]) : "\\fB" escape(parts[i]) "\\fR")
    }
    return result
}

function print_row(    cells, count, i) {
    count = split(substr($0, 3, length($0) - 4), cells, / \| /)
    if (!rows++) {
        for (i = 1; i <= count; i++)
            columns[i] = cells[i]
        return
    }
    print ".TP\n" inline(cells[1])
    for (i = 2; i <= count; i++) {
        if (i > 2)
            print ".br"
        print (count > 2 || columns[i] ~ / / ? inline(columns[i]) ": " : "") inline(cells[i])
    }
}

BEGIN { open_page("postern-policy", 5, "what postern lets a sandbox reach") }
END { close_page("postern (1)") }

/^```/ { print (in_code = !in_code) ? ".PP\n.RS 4\n.EX" : ".EE\n.RE"; next }
in_code { print escape($0); next }
/^$/ { in_text = rows = 0; next }
/^# / { print ".SH DESCRIPTION"; next }
/^## / { gsub(/`/, ""); print ".SH " escape(toupper(substr($0, 4))); next }
/^### / { print ".SS " inline(substr($0, 5)); next }
/^\| ---/ { next }
/^\| / { print_row(); next }
/^- / { print ".IP \\(bu 2\n" inline(substr($0, 3)); in_text = 1; next }
{
    if (!in_text++)
        print ".PP"
    sub(/^ +/, "")
    print inline($0)
}
