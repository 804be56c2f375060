# Makes postern(1) from the --help of `program`, and of each command and verb that a help lists.
# cli/help.h gives their form.

function fail(message) {
    print "commands.awk: " message >"/dev/stderr"
    exit 1
}

# Splits the help at its empty lines, and returns the number of paragraphs.
function read_help(path, paragraphs,    command, line, count) {
    command = program path " --help"
    count = 1
    while ((command | getline line) > 0) {
        if (line == "")
            count++
        else
            paragraphs[count] = paragraphs[count] line "\n"
    }
    if (close(command) != 0 || paragraphs[1] !~ /^Usage: /)
        fail(command " gave no help")
    return count
}

function print_usage(paragraph) {
    sub(/^Usage: /, "", paragraph)
    gsub(/\n +/, "\n.br\n", paragraph)
    printf "\\fB%s\\fR", escape(substr(paragraph, 1, length(paragraph) - 1))
    print ""
}

function print_examples(paragraph,    lines, count, i) {
    sub(/^Examples?:[ \n]*/, "", paragraph)
    count = split(paragraph, lines, "\n") - 1
    print ".PP\nFor example:\n.RS 4\n.EX"
    for (i = 1; i <= count; i++) {
        sub(/^ +/, "", lines[i])
        if (lines[i] !~ /^"postern .* --help"/)
            print escape(lines[i])
    }
    print ".EE\n.RE"
}

# Returns the verbs that the paragraph lists.
function print_text(paragraph,    lines, count, i, line, term, verbs) {
    count = split(paragraph, lines, "\n") - 1
    if (paragraph !~ /^  /)
        print ".PP"
    for (i = 1; i <= count; i++) {
        line = lines[i]
        if (line ~ /^  [^ ]/) {
            term = substr(line, 3)
            sub(/  .*/, "", term)
            line = substr(line, 3 + length(term))
            print ".TP\n\\fB" escape(term) "\\fR"
            if (term ~ /^[a-z][a-z-]*$/)
                verbs = verbs " " term
        }
        sub(/^ +/, "", line)
        if (line != "")
            print escape(line)
    }
    return verbs
}

function print_help(path,    paragraphs, count, i, group, listed, verbs) {
    count = read_help(path, paragraphs)
    print path == "" ? ".SH SYNOPSIS" : ".SS postern" escape(path)
    print_usage(paragraphs[1])
    if (path == "")
        print ".SH DESCRIPTION"
    for (i = 2; i <= count; i++) {
        group = match(paragraphs[i], /^(POLICY|FILTERS)/) ? substr(paragraphs[i], 1, RLENGTH) : ""
        if (paragraphs[i] ~ /^Examples?:/) {
            print_examples(paragraphs[i])
        } else if (group != "" && paragraphs[i] in shown_under) {
            print ".PP\n" group " is as for \\fBpostern" escape(shown_under[paragraphs[i]]) "\\fR."
        } else {
            shown_under[paragraphs[i]] = path
            listed = listed print_text(paragraphs[i])
        }
    }
    if (path == "")
        print ".SH COMMANDS"
    count = split(listed, verbs, " ")
    for (i = 1; i <= count; i++)
        print_help(path " " verbs[i])
}

BEGIN {
    open_page("postern", 1, "an egress gate for sandboxes")
    print_help("")
    close_page("postern\\-policy (5)")
}
