#!/bin/sh
# The hotkeel command and the examples, run as a user would. Usage: command_test.sh BUILD_FOLDER
set -u
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
PATH=$build:$PATH
hotkeel info || exit 77
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 1
failures=0

report() {
    printf 'FAILED: %s\n--- wanted\n%s\n--- got, with status %s\n%s\n' "$1" "$2" "$status" "$(head -c 2000 out err)"
    failures=$((failures + 1))
}

run() {
    "$@" >out 2>err
    status=$?
}

# prints STATUS OUTPUT COMMAND...; OUTPUT, like every text below, takes printf's escapes.
prints() {
    wanted_status=$1 wanted=$(printf '%b' "$2")
    shift 2
    run "$@"
    if [ "$status" != "$wanted_status" ] || [ "$(cat out)" != "$wanted" ]; then report "$*" "$wanted"; fi
}

# says STATUS WORDS COMMAND...: either stream holds WORDS, and an error is one line.
says() {
    wanted_status=$1 wanted=$2
    shift 2
    run "$@"
    if [ "$status" != "$wanted_status" ] || ! grep -qF -- "$wanted" out err; then report "$*" "$wanted"; fi
    [ "$status" != 2 ] || [ "$(wc -l <err)" = 1 ] || report "$*" 'one line'
}

# load CONTENT KEY VALUE [OPTION...]
load() {
    printf '%b' "$1" >t.csv
    key=$2 value=$3
    shift 3
    hotkeel load t.csv --key "$key" --value "$value" -o t.hk "$@"
}
loads() { says 0 "$@"; }
refuses() { says 2 "$@"; }
get() { hotkeel get t.hk "$@"; }
feed() {
    text=$1
    shift
    printf '%b' "$text" | "$@"
}

test_each_kind_of_table() {
    loads '3 keys (text) with float64 values; 1 repeated key' \
        load 'tail,year,seats\nN1,1999,2\nN2,NA,55\nN3,,0.1\nN1,2004,55\n' tail year,seats
    prints 1 'tail,year,seats\nN1,2004,55\nN2,,55\nN9,,\nN3,,0.1' get N1 N2 N9 N3
    loads '(text, time) with text' load 'at,when,note\nJFK,2013-07-04 08:30-04:00,hot\n"a,b",1969-12-31,\n' at,when note
    prints 1 'at,when,note\nJFK,2013-07-04T12:30:00Z,hot\n"a,b",1969-12-31T00:00:00Z,\nLGA,2013-07-04T00:00:00.500Z,' \
        get JFK,2013-07-04T12:30:00Z '"a,b",1969-12-31' LGA,2013-07-04T00:00:00.5
}

test_top() {
    loads '5 keys' load 'tail,year,seats\nN4,1999,55\nN2,NA,55\nN3,2010,2\nN1,2004,\nN10,2004,7\n' tail year,seats
    prints 0 'tail,year,seats\nN2,,55\nN4,1999,55\nN10,2004,7' hotkeel top t.hk -k 3 --by seats
}

test_top_options() {
    loads '3 keys' load 'at,n\n2014-11-02 01:30,35212\n2014-11-02 01:00,39197\n2015-01-27 03:00,8\n' at n
    prints 0 'at,n\n2014-11-02T01:00:00Z,39197' hotkeel top t.hk -k 1
    prints 0 '{"at":"2015-01-27T03:00:00Z","n":8}' hotkeel top t.hk -k 1 --smallest --json
    prints 0 'at,n' hotkeel top t.hk -k 0
    prints 0 4 sh -c 'hotkeel top t.hk -k 999999999999 | wc -l'
    refuses 'needs --count' hotkeel top t.hk
    refuses 'expected a whole number' hotkeel top t.hk -k -1
    refuses 'expected a whole number' hotkeel top t.hk -k 1.5
    refuses 'no value column "m"; it has n' hotkeel top t.hk -k 1 --by m
    loads '2 keys' load 'k,a,b\n1,NA,2\n2,5,1\n' k a,b
    prints 0 'k,a,b\n2,5,1' hotkeel top t.hk -k 2
    loads 'text' load 'k,v\n1,one\n' k v
    refuses 'needs numbers' hotkeel top t.hk -k 1
}

boilers() { loads '8 keys' hotkeel load "$root/examples/boilers.csv" --key boiler,time --value temp,kwh -o t.hk; }
floor() { hotkeel floor t.hk "$@"; }
range() { hotkeel range t.hk "$@"; }
agg() { hotkeel agg t.hk "$@"; }

test_ordered_queries() {
    boilers
    header='boiler,time,temp,kwh'
    prints 1 "$header\nnorth,2024-03-01T12:00:00Z,61,30\nsouth,2024-03-01T05:59:00Z,,\neast,2030-01-01T00:00:00Z,," \
        floor north,2024-03-01T14:45Z south,2024-03-01T05:59 east,2030-01-01
    prints 0 "$header\nsouth,2024-03-01T13:30:00Z,,22\nsouth,2024-03-01T18:00:00Z,55,17" \
        range south,2024-03-01T07:00 south,2024-03-01
    prints 0 'temp,kwh\n106,48' agg south,2024-03-01 south,2024-03-01 --op sum
}

test_choice_of_index() {
    index_is() { says 0 "index   $1" hotkeel info t.hk; }
    boilers && index_is ordered
    loads '1 key' load 'k,v\n2024-01-31,1\n' k v && index_is ordered
    loads '1 key' load 'k,v\n2024-01-31,1\n' k v --index hash && index_is hash
    loads '1 key' load 'k,v\n1,1\n' k v && index_is hash
    refuses 'make it with load --index ordered' floor 1
    refuses 'make it with load --index ordered' range 1 2
    refuses 'make it with load --index ordered' agg 1 2 --op sum
    refuses 'make it with load --index ordered' hotkeel top t.hk -k 1 --lo 1
    loads '2 keys (int64) with int64 values; 1 repeated' load 'k,v\n2,1\n1,2\n2,3\n' k v --index ordered
    prints 0 'k,v\n1,2\n2,3' range -9 9
    refuses 'and k is text' load 'k,v\na,1\n' k v --index ordered
    loads '1 key' load 'k,v\na,1\n' k v
    refuses 'text keys, which have no order' floor a
}

test_floor_and_ceil() {
    loads '3 keys' load 'k,v\n-1.5,a\n0,=b\n2.5,c\n' k v --index ordered
    prints 1 "k,v\n0,'=b\n-2,\n2.5,c" floor -0 -2 inf
    prints 0 '{"k":-1.5,"v":"a"}' floor 0 --strict --json
    prints 1 'k,v\n-1.5,a\n2.5,c\n3,' feed '-inf\n2.5\n3\n' hotkeel ceil t.hk
    prints 1 'k,v\n2.5,' hotkeel ceil t.hk 2.5 --strict
    refuses 'k "nan" is not a number' floor nan
}

test_ends_of_ranges() {
    loads '3 keys' load 'at,n\n2024-01-31 00:00,1\n2024-01-31 23:59:59.999999999,2\n2024-02-01,4\n' at n
    prints 0 'n\n3' agg 2024-01-31 2024-01-31 --op sum
    prints 0 'n\n1' agg 2024-01-31 2024-01-31T00:00 --op sum
    prints 0 'n\n6' agg 2024-01-31T19:00-04:00 '2024-01-31 19:00-05:00' --op sum
    prints 0 'at,n' range 2024-02-01 2024-01-31
    prints 0 '{"n":null}' agg 2024-02-01 2024-01-31 --op mean --json
    prints 0 'at,n\n2024-01-31T00:00:00Z,1' range 2024-01-31 2025-01-01 --limit 1
    prints 0 'at,n' range 2024-01-31 2025-01-01 --limit 0
    prints 0 'at,n\n2024-01-31T23:59:59.999999999Z,2' hotkeel top t.hk -k 1 --hi 2024-01-31
    refuses 'at "tomorrow" is not a time' range 2024-01-31 tomorrow
    refuses 'too few' range 2024-01-31
    refuses 'needs --op' agg 2024-01-31 2024-01-31
    refuses '--op is "prod"; expected sum' agg 2024-01-31 2024-01-31 --op prod
    refuses '--limit is "-1"' range 2024-01-31 2024-01-31 --limit -1
    loads '2 keys' load 'day,slot,n\n2024-01-31,1,1\n2024-01-31,2,2\n' day,slot n
    prints 0 'n\n1' agg 2024-01-01,0 2024-01-31,1 --op sum
    boilers
    refuses 'two ends with the same boiler' range north,2024-03-01 south,2024-03-02
}

# runs OP FIRST SECOND LAST: the running values of keys 1 to 3, of which the last are also the aggregate.
runs() {
    prints 0 "k,a,b\n1,$2\n2,$3\n3,$4" range 1 3 --running "$1"
    prints 0 "a,b\n$4" agg 1 3 --op "$1"
}

test_aggregates() {
    loads 'float64' load 'k,a,b\n1,NA,2\n2,-1.5,NA\n3,4,1\n' k a,b --index ordered
    runs sum 0,2 -1.5,2 2.5,3
    runs min inf,2 -1.5,2 -1.5,1
    runs max -inf,2 -1.5,2 4,2
    runs mean ,2 -1.5,2 1.25,1.5
    runs count 0,1 1,1 2,2
    loads 'int64' load 'k,a,b\n1,5,-2\n2,-8,-1\n3,9,-3\n' k a,b --index ordered
    runs sum 5,-2 -3,-3 6,-6
    runs min 5,-2 -8,-2 -8,-3
    runs max 5,-2 5,-1 9,-1
    runs mean 5,-2 -1.5,-1.5 2,-2
    loads 'int64' load 'k,v\n1,9223372036854775807\n2,1\n' k v --index ordered
    refuses 'sum' agg 1 2 --op sum
    refuses 'running sum of v does not fit in int64' range 1 2 --running sum
    prints 2 'k,v\n1,9223372036854775807' range 1 2 --running sum
    loads 'text' load 'k,v\n1,a\n2,b\n' k v --index ordered
    prints 0 'v\n2' agg 1 2 --op count
    prints 0 'k,v\n1,1\n2,2' range 1 2 --running count
    refuses 'max needs numbers' agg 1 2 --op max
}

test_ranges_of_many_pages() {
    awk 'BEGIN { print "k,v"; for (i = 0; i < 70000; i++) print (i * 7919) % 70000 ",1" }' >t.csv
    loads '70000 keys' hotkeel load t.csv --key k --value v --index ordered -o t.hk
    awk 'BEGIN { print "k,v"; for (i = 1; i < 70000; i++) print i "," i }' >wanted
    prints 0 '' sh -c 'hotkeel range t.hk 1 70000 --running sum | cmp - wanted'
    prints 0 '40000,1' sh -c 'hotkeel range t.hk 1 70000 --limit 40000 | tail -n 1'
    head -c 9000000 /dev/zero | tr '\0' x >long
    { echo k,v && for k in 1 2 3; do printf '%s,' $k && cat long && echo; done && echo 4,short; } >t.csv
    loads '4 keys' hotkeel load t.csv --key k --value v --index ordered -o t.hk
    prints 0 '' sh -c 'hotkeel range t.hk 0 9 | cmp - t.csv'
}

# Short queries keep only part of the file. Keys that come slowly get the whole table, and must get the same answers.
test_excerpts() {
    awk 'BEGIN { print "k,a,b"; for (i = 0; i < 300000; i++) print 3 * (i * 7919 % 290000) "," i % 1000 "," i }' >t.csv
    loads '10000 repeated' env HOTKEEL_THREADS=3 hotkeel load t.csv --key k --value a,b --index ordered -o t.hk
    awk -F, 'NR > 1 { last[$1] = $0 } END { for (k = 0; k < 870000; k += 3) print last[k] }' t.csv >rows
    { seq -3 9973 880000 && seq 393211 393219; } >keys
    for query in get floor 'ceil --strict'; do
        # shellcheck disable=SC2086 # a query is several words
        run hotkeel $query t.hk <keys
        prints 1 "$(cat out)" sh -c "{ cat keys; sleep 0.1; } | hotkeel $query t.hk"
    done
    prints 0 "k,a,b\n$(cat rows)" range 0 870000
    prints 0 "k,a,b\n$(sed -n 131071,131075p rows)" range 393210 870000 --limit 5
    prints 0 "k,a,b\n$(sort -s -t, -k2,2nr rows | head -n 400)" hotkeel top t.hk -k 400
    prints 0 "k,a,b\n$(tail -n +3 rows | sort -t, -k3,3n | head -n 3)" hotkeel top t.hk -k 3 --by b --smallest --lo 4
    prints 0 "$(awk -F, 'NR > 1 { a += $2; b += $3 } END { printf "a,b\n%.0f,%.0f", a, b }' rows)" agg 1 870000 --op sum
    printf x | dd of=t.hk bs=1 seek=6000000 conv=notrunc status=none
    refuses 'is damaged' get 0
    refuses 'is damaged before byte 6' env HOTKEEL_THREADS=9 hotkeel get t.hk 0
    refuses 'is damaged' hotkeel info t.hk
}

test_examples() {
    awk -f "$root/examples/chat-trace.awk" >trace.txt
    counts=$(awk '{ for (i = 1; i <= NF; i++) { n++; if (seen[$i]++) hits++ } }
                  END { print hits " hits in " n " lookups, " n - hits " keys" }' trace.txt)
    says 0 "$counts" replay trace.txt
    printf '1 2\n3 x\n' >trace.txt
    refuses 'line 2' replay trace.txt
}

test_demo() {
    mkdir bin && ln -s "$build/hotkeel" "$build/replay" bin
    says 0 'SP-0115,310,' "$root/examples/demo" bin
}

test_arguments() {
    says 0 'hotkeel 0.' hotkeel --version
    says 0 'Usage: hotkeel load FILE --key' hotkeel load --help
    says 0 'cpu ' hotkeel --device cpu info
    refuses 'no command' hotkeel
    refuses '"fetch" is not a command' hotkeel fetch
    refuses '"--jason" is not an option' hotkeel get t.hk --jason
    refuses 'too few' hotkeel get
    refuses 'needs --value' hotkeel load t.csv --key a -o t.hk
    refuses 'expected auto, cpu' hotkeel info --device tpu
    refuses 'cuda:99' hotkeel info --device cuda:99
    says 0 'CPU (base), 3 threads' env HOTKEEL_ISA=Base HOTKEEL_THREADS=3 hotkeel info
    says 0 'cpu ' env HOTKEEL_ISA= HOTKEEL_THREADS= hotkeel info
    refuses 'HOTKEEL_ISA is "avx"' env HOTKEEL_ISA=avx hotkeel info
    refuses 'HOTKEEL_THREADS is "two"' env HOTKEEL_THREADS=two hotkeel info
    refuses 'no case' hotkeel bench absent
    refuses 'given twice' load 'k,v\n1,2\n' k v --key v
    refuses 'expected hash or ordered' load 'k,v\n1,2\n' k v --index tree
    refuses 'asked for twice' load 'k,v\n1,2\n' k K
    refuses 'would replace' hotkeel load t.csv --key k --value v -o ./t.csv
    refuses 'cannot go to standard output' hotkeel load t.csv --key k --value v -o -
    refuses 'cannot read absent.csv' hotkeel load absent.csv --key k --value v -o t.hk
    refuses 'not a hotkeel snapshot' hotkeel get t.csv 1
}

test_key_types() {
    loads '(int64) with int64' load 'k,v\n-9223372036854775808,9223372036854775807\n-5,12.0\n' k v
    prints 0 'k,v\n-5,12\n-9223372036854775808,9223372036854775807' get -5 -9223372036854775808
    refuses 'k "1.5" is not a whole number' get -5 1.5
    [ ! -s out ] || report 'a mistyped key' 'no output'
    loads '(uint64)' load 'k,v\n18446744073709551615,1\n' k v
    prints 0 'k,v\n18446744073709551615,1' get 18446744073709551615
    loads '2 keys (float64)' load 'k,v\n-0,1\n0.0,2\n1e-7,3\n' k v
    prints 0 'k,v\n0,2\n1e-07,3' get 0 0.0000001
    refuses 'not a number' get nan
    loads '3 keys (text)' load 'k,v\n007,1\n7,2\nNA,3\n' k v
    prints 0 'k,v\n007,1\nNA,3' get 007 NA
    loads 'line 4, column 1 (k): "A3" is not a number, so these keys are text' load 'k,v\n1,1\n2,2\nA3,3\n' k v
    loads '2 keys (text)' load 'k,v\n",",\n"",""\n" a ",' k v
    prints 0 'k,v\n",",\n" a ",' get , ' a '
    loads '(text) with text' load 'k,v\n-0.50,NA\n7,\n' k v --text k,v
    prints 0 "k,v\n'-0.50,NA\n7," get -0.50 7
    loads '2 keys (text) with text' load 'k,v\n1.1,1\n1.10,2\n' k v --text k,v
    loads '2 keys (text)' load 'k,v\n2024-01-31 08:00:00,1\n2024-01-31,2\n' k v --text k
    prints 0 'k,v\n2024-01-31 08:00:00,1' get '2024-01-31 08:00:00'
    loads '(int64, int64)' load 'a,b,v\n1,07,2\n' a,b v
    prints 0 'a,b,v\n1,7,2' get 1,7
    refuses 'of the form a,b' get 1
    prints 0 'key     a (int64)\nkey     b (int64)\nvalue   v (int64)' sh -c 'hotkeel info t.hk | tail -n 3'
    refuses 'line 2, column 2 (b): "x" is neither' load 'a,b,v\n1,x,2\n' a,b v
    refuses 'line 3, column 1 (k): "" is an empty key' load 'k,v\na,1\n,2\n' k v
    refuses 'is a missing key' load 'k,v\n1,1\nNA,2\n' k v
    refuses 'would lose digits' load 'k,v\n18446744073709551617,1\n' k v
    refuses 'line 4, column 1 (k): "1700000000.123456789" would round to the same key as "1700000000.123456788" on line 2' \
        load 'k,v\n1700000000.123456788,1\n5,2\n1700000000.123456789,3\n' k v
    refuses 'would round to the same key as "0"' load 'k,v\n0,1\n1e-400,2\n' k v
    loads '"1.10" is the same key as "1.1" on line 2' load 'k,v\n1.1,1\n1.10,2\n0.011e2,3\n' k v
    loads '1 key (float64)' load 'k,v\n1700000000.123456789,1\n1700000000.123456789,2\n' k v
    [ "$(wc -l <err)" = 1 ] || report 'a plain repeat' 'only the summary'
}

test_values() {
    loads 'with text' load 'k,v\n1,02134\n2,10001\n' k v
    loads 'with float64' load 'k,v\n1,NA\n' k v
    refuses 'line 2, column 2 (a): "9007199254740993" would lose digits' load 'k,a,b\n1,9007199254740993,0.5\n' k a,b
    refuses 'line 4, column 2 (v): "#DIV/0!" is not a number' load 'k,v\n1,1\n2,2\n3,#DIV/0!\n' k v
    refuses 'must be the only value' load 'k,a,b\n1,2,x\n' k a,b
    prints 0 'k,v\n1,' get 1 # The failed loads left the table alone.
}

# same CONTENT [OPTION...]: it gives the table of the clean file.
same() {
    content=$1
    shift
    loads '2 keys (time)' load "$content" day unit_price,n "$@"
    prints 0 'day,unit_price,n\n2024-01-31T00:00:00Z,1234.5,1\n2024-02-01T00:00:00Z,0.25,2000' get 2024-01-31 2024-02-01
}

test_files_as_people_save_them() {
    same 'day,unit_price,n\n2024-01-31,1234.5,1\n2024-02-01,0.25,2000\n'
    same '\0357\0273\0277"day",unit_price,n\r\n2024-01-31,1234.5,1\r\n2024-02-01,0.25,2e3'
    same 'day\tunit_price\tn\r2024/01/31\t1234.5\t1\r2024/02/01\t0.25\t2000\r'
    same 'sep=;\nday;unit_price;n\n31.01.2024;1.234,5;1\n01.02.2024;0,25;2000\n'
    same 'Prices of 5" disks\n\nN , Unit Price, DAY ,\n1, "1,234.5", 31 Jan 2024,\n,,,\n  \n2000,.25,1 Feb 2024\n\n'
    same 'day,unit_price,n\n1/31/2024,"1234,5",1\n2/1/2024,"0,25",2000\n' --dates mdy
    same 'day|unit_price|n\n2024-01-31|1234,5|1\n2024-02-01|0,25|2.000\n' --decimal comma
    same 'day,unit_price,n\n1/31/2024,1234.5,1\n2/1/2024,0.25,2000\n'
    same 'day,unit_price,n\n31-01-2024,1234.5,1\n01-02-2024,0.25,2000\n'
    same 'day,unit_price,n\n"Wednesday, January 31, 2024",1\0047234.5,1\0302\0240\n"Thu, 1 Feb 2024",0.25,2000\n'
    same 'day;unit_price;n;note\n2024-01-31;1234.5;1;1,2\n2024-02-01;0.25;2000;\n'
    same 'day,unit_price,n\r\n2024-01-31,1234.5,1\r\n\0357\0273\0277day,unit_price,n\r\n2024-02-01,0.25,2000\r\n'
    same 'day\0302\0240,"Unit\r\n Price",n\r\n31JAN2024,1234.5,1\r\n01FEB2024:00:00:00,0.25,2000\r\n\032'
    loads 'float64' load 'k,v\n1,-nan\n2,<NA>\n3,4\n' k v
    loads '1 more copy of the header was skipped' load '"k","v"\na,b\n"k","v"\nc,d\n' k v
    prints 1 'k,v\nk,' get k
    says 0 '1 key' feed 'k,v\n1,2\n' hotkeel load - --key k --value v -o t.hk
    says 0 '1 key' feed 'k,v\n1,2\n' hotkeel load /dev/stdin --key k --value v -o t.hk
}

test_files_that_are_unclear() {
    refuses 'use --dates' load 'k,v\n01/02/2024,1\n' k v
    refuses 'line 3, column 1 (k): "2023-02-29" is a date or time that does not' load 'k,v\n2023-02-28,1\n2023-02-29,1\n' k v
    refuses 'may be a span' load 'k,v\n31.01.2024 00:15-00:30,1\n31.01.2024 00:30-00:45,1\n' k v
    refuses 'may be a span' load 'e,k,v\na,2024-01-31 08-09,1\n' e,k v
    refuses 'line 3, column 1 (k): "2024-01-31 14:00-22:00" ends in an offset' \
        load 'k,v\n2024-01-30 22:00-06:00,1\n2024-01-31 14:00-22:00,1\n' k v
    loads '2 keys' load 'k,v\n2024-01-31 00:00-05:00,1\n2024-01-31 06:00-05:00,2\n' k v
    prints 0 'k,v\n2024-01-31T05:00:00Z,1' get 2024-01-31T05:00Z
    loads '(time)' load 'k,v\n2024-01-31T08:00-09:00,1\n' k v
    refuses 'use --decimal' load 'k;v\n1;1.234\n' k v
    refuses 'use --decimal' load 'k,v\n1,"1,234"\n' k v
    refuses 'use --decimal' load 'k\ta\tb\n1\t1.234\t0,5\n' k a,b
    refuses 'row of totals' load 'k,v\na,1\nb,2\nTotal,3\n' k v
    refuses 'line 2, column 3: the header has 2 fields, and this row 3' load 'k,v\n1,2,5\n' k v
    refuses 'line 5, column 2: the header has 2 fields, and this row 1' load 'k,v\r\n"a\r\nb",2\r\n\r\nc\r\n' k v
    refuses 'line 3, column 2: a quote is never closed' load 'k,v\n1,a\n2,"b\n3,c\n' k v
    refuses 'line 2, column 2: a quote is out of place' load 'k,v\n1,5" disk\n' k v
    refuses 'line 2, column 2 (v): "caf..." is not UTF-8' load 'k,v\n1,caf\0351\n' k v
    refuses 'is UTF-16' load '\0377\0376k\0,\0v\0\n\0' k v
    refuses 'is a workbook' load 'PK\03\04\024\0\na,b\n' k v
    refuses 'not CSV text in UTF-8' load 'k,gr\0366\0337e\n1,2\n' k größe
    refuses 'has no comma, semicolon, tab or |' load 'k v\n1 2\n' k v
    refuses 'has no column "a"; its header is: k,v' load 'Title,\nk,v\n1,2\n' a b
    refuses 'line 3, column 1: there are NUL bytes' load 'k,v\n1,2\n\0\0\0' k v
    refuses 'has no column "w"; its header is: k;v' load 'Title\nk;v\n1;2\n' k w
    refuses 'two columns named "v"' load 'k,v,v\n1,2,3\n' k v
    refuses 'no rows' load 'k,v\n' k v
    refuses 'is empty' load '' k v
    refuses '"02/13/2024" has the month first, but line 2 has the day first' load 'k,v\n13/02/2024,1\n02/13/2024,1\n' k v
    refuses '"1.23457E+11" looks like a long code' load 'k,v\n1.23457E+11,1\n1.23457E+11,2\n' k v
    refuses 'and this row 1: (2 rows)' load 'k|v\na|1\nb|2\n(2 rows)\n' k v
    refuses 'if this is a row of totals' load 'name,k,v\na,1,1\nb,2,2\nSum,,3\n' k v
    refuses 'if this is a row of units' load 'k,v\n,kg\n1,2\n' k v
    refuses '"Grand Total:" looks like a row of totals' load 'k,v\na,1\nGrand Total:,1\n' k v
    refuses '"(2.5)" is not a number without a currency, unit, brackets' load 'k,v\n1,1\n2,3\n3,(2.5)\n' k v
    refuses '"1,5" is not a number with a decimal point' load 'k\tv\n1\t1.5\n2\t2.5\n3\t1,5\n' k v
}

test_rows_that_are_no_data() {
    refuses 'line 3, column 1 (k): "Total" looks like' load 'k,v\na,1\nTotal,1\nAverage,1\n,\nSource: census,\n' k v
    refuses '"ID" starts another header' load 'id,name\na,x\nID,Name\nb,y\n' id name
    refuses '"name" starts another header' load 'id,name\na,x\nname,id\ny,b\n' id name
    refuses '"--" is a line under' load 'id,name\n--,----\na,x\n' id name
    refuses "line 3, column 1 (k): \"#N/A\" is a spreadsheet's error" load 'k,v\na,1\n#N/A,2\n#REF!,3\n' k v
    refuses "is a spreadsheet's error" load 'k,v\n########,1\n########,2\n' k v
    refuses '"1.23457E+11" looks like a long code' load 'k,v\nAB1,1\n1.23457E+11,2\n' k v
    loads '2 keys (float64)' load 'k;v\n1,5;1\n2,50E+10;2\n' k v
    refuses 'if this is a row of totals or a note' load 'k,v\n2024-01-31,1\n2024-02-01,1\nSum,2\n' k v
    refuses 'if this is a note' load 'k,v\n1,1\n\nExported today\n' k v
    refuses 'if this is a row of units' load 'k,v\nname,degC\na,20\nb,21\n' k v
    refuses 'if cells were merged' load 'k,t,v\na,1,1\n,2,1\n,3,1\n' k,t v
    loads '3 keys' load 'k,v\n#N/A,1\nk,v2\nTotal,3\n' k v --text k,v
    for label in Subtotal 'North Total' 'Total (2 regions)' Gesamt; do
        loads "line 3, column 1 (k): \"$label\" may be a row of totals" load "k,v\na,1\n$label,1\nb,2\n" k v
    done
    loads "may start another table's header" load 'id,name\na,x\n\nid,city\na,Rome\n' id name
    loads "is a spreadsheet's formula" load 'k,v\n"=""007""\0042,1\n' k v
    loads '"Confidential" has no values' load 'k,v\na,1\nb,2\n,\nConfidential,\n' k v
    loads '"Exported on May 3" stands apart' load 'k,v\na,1\nb,2\n\nExported on May 3, 2024\n' k v
    loads '"02134" loses its leading zeros' load 'k,zip,n\na,02134,1\n' k zip,n
    loads '4 keys' load 'k,v\nTotally,1\n#1,2\n--x,3\n1234E56,4\n' k v
    [ "$(wc -l <err)" = 1 ] || report 'ordinary keys' 'only the summary'
}

# Text loses nothing, but may not be what was meant.
test_remarks() {
    loads 'unit, brackets or spaces, so these values are text' load 'k,v\n1,12%\n2,7%\n' k v
    loads '"-" is not a number, so these values are text' load 'k,v\n1,-\n2,-\n3,7\n' k v
    loads '"31.01.24" is not a time such as' load 'k,v\n31.01.24,1\n01.02.24,2\n' k v
    loads '"Jan-24" is not a time such as' load 'k,v\nJan-24,1\nFeb-24,2\n' k v
    loads "may be a spreadsheet's number for a date" load 'Order Date,v\n45292,1\n45293,2\n' order_date v
    loads '"Source: census" has no values, and may be a footnote' load 'k,v\na,1\nSource: census,\n' k v
    for rows in 'A-2024-01,3A\nA-2024-02,N12' '45292,12 Main Street\n45293,737' '10.0.0.1,None\nNew York,x'; do
        loads '2 keys' load "update,v\n$rows\n" update v
        [ "$(wc -l <err)" = 1 ] || report "$rows" 'only the summary'
    done
}

test_text_stays_text() {
    refuses '"?[2J??2J°" is not a number' load 'k,a,b\n1,2,\033[2J\0302\02332J°\n' k a,b
    loads '4 keys' load 'k,@v\n=1+1,"-2,3"\nq,"say ""hi""\nagain"\nr,a;=b\n-x,\033\\\n' k @v
    prints 0 "k,'@v\n'=1+1,\"'-2,3\"\nq,\"say \"\"hi\"\"\nagain\"\nr,\"a;=b\"" get =1+1 q r
    prints 1 '{"k":"=1+1","@v":"-2,3"}\n{"k":"-x","@v":"\\u001b\\\\"}\n{"k":"\\udcff","@v":null}' \
        get --json -- =1+1 -x "$(printf '\377')"
    loads '1 key' load 'k,a,b,c\n2024-01-31,-inf,NA,-1.5\n' k a,b,c
    prints 0 '{"k":"2024-01-31T00:00:00Z","a":-1e999,"b":null,"c":-1.5}' get --json 2024-01-31
}

test_keys_from_standard_input() {
    loads '2 keys' load 'k,v\n1,10\n2,20\n' k v
    prints 1 'k,v\n1,10\n3,\n2,20' feed '\0357\0273\02771\r\n\r\n3\n 2' get
    prints 0 'k,v' feed '' get
    refuses 'standard input, line 3: k "x"' feed '1\n\nx\n2\n' get
    prints 2 'k,v\n1,10' feed '1\n\nx\n2\n' get
    refuses 'cannot write the output' sh -c 'hotkeel get t.hk 1 >/dev/full'
    refuses 'longer than 64 MiB' sh -c 'hotkeel get t.hk </dev/zero'
    # Each key is sent only once the answer before it has come.
    mkfifo answers
    # shellcheck disable=SC2016 # the inner shell expands these
    prints 0 '1,10\n2,20' timeout 60 sh -c 'exec 3>&1
        { read -r line; for key in 1 2; do echo $key; read -r line; echo "$line" >&3; done; } <answers |
            hotkeel get t.hk >answers'
}

# Many pieces on several threads, with quoted line ends wherever a cut may fall.
test_large_files() {
    awk 'BEGIN { print "k,v"; for (i = 0; i < 150000; i++) printf "%d,\"a,\"\"\n%d\n%040d\"\n", i, i, 0 }' >large.csv
    loads '150000 keys' env HOTKEEL_THREADS=3 hotkeel load large.csv --key k --value v -o t.hk
    prints 0 '' sh -c 'seq 0 149999 | hotkeel get t.hk | cmp - large.csv'
    cp t.hk large.hk
    loads '150000 keys' sh -c 'cat large.csv | HOTKEEL_THREADS=3 hotkeel load - --key k --value v -o t.hk'
    prints 0 '' cmp t.hk large.hk
    { cat large.csv && echo '1,2,3' && tail -n +2 large.csv && echo '"'; } >bad.csv
    refuses 'line 450002, column 3' env HOTKEEL_THREADS=3 hotkeel load bad.csv --key k --value v -o t.hk
    refuses 'line 2, column 1: a row is longer than 64 MiB' \
        sh -c '{ echo k,v; cat /dev/zero; } 2>/dev/null | hotkeel load - --key k --value v -o t.hk'
    refuses 'cannot write t.hk' sh -c 'ulimit -f 100; exec hotkeel load large.csv --key k --value v -o t.hk'
    says 0 'keys    150000' hotkeel info t.hk
    # Threads that read a table guess where its batches start, also past the last, among the entities' names.
    { echo 'e,t,v' && seq 300000 | sed 's/.*/e&,&,&/'; } >pairs.csv
    loads '300000 keys' hotkeel load pairs.csv --key e,t --value v --index hash -o t.hk
    prints 0 'e,t,v\ne1,1,1\ne300000,300000,300000' env HOTKEEL_THREADS=4 hotkeel get t.hk e1,1 e300000,300000
    prints 0 'e,t,v\ne300000,300000,300000' env HOTKEEL_THREADS=4 hotkeel top t.hk -k 1
    prints 0 'e,t,v\ne300000,300000,300000' sh -c 'cat t.hk | hotkeel top /dev/stdin -k 1'
    # The last row decides the type of all those before it.
    { echo 'k;v' && seq 400000 | sed 's/.*/&;&/' && echo 'x;0,5'; } >late.csv
    loads '400001 keys (text) with float64' hotkeel load late.csv --key k --value v -o t.hk
    prints 0 'k,v\n1,1\n400000,400000\nx,0.5' get 1 400000 x
    { printf 'k,v\n1,' && head -c 9000000 /dev/zero | tr '\0' x; } >wide.csv
    loads '1 key' hotkeel load wide.csv --key k --value v -o t.hk
    prints 0 27000013 sh -c 'hotkeel get t.hk 1 1 1 | wc -c'
}

# guesses SUMMARY KEY ROW LATE [OPTION...]: with awk's ROW for each i, and LATE where i is 15000, a file that is written
# while it is read gives the table that one thread makes.
guesses() {
    summary=$1 key=$2
    awk "BEGIN { print \"$key,v,padding\"; for (i = 0; i < 60000; i++)
                 printf \"%s,%0100d\\n\", i == 15000 && \"$4\" ? \"$4\" : $3, 0 }" >t.csv
    shift 4
    for threads in 1 9; do
        loads "$summary" env HOTKEEL_THREADS=$threads hotkeel load t.csv --key "$key" --value v -o $threads.hk "$@"
    done
    prints 0 '' cmp 1.hk 9.hk
}

test_writing_while_reading() {
    guesses '(int64) with int64' k '(-i) "," (-i)' ''
    guesses '(int64) with float64' k 'i "," i / 8' '15000,NA' --index ordered
    guesses '(int64) with float64' k 'i "," i' '15000,'
    guesses '(int64) with float64' k 'i "," i' '15000,\"0,5\"'
    guesses '(uint64) with int64' k 'i "," i' '18446744073709551615,1'
    guesses '(text) with int64' k 'i "," i' 'x,1'
    guesses '(text) with text' k '"k" i "," (i % 3 ? "a" : i)' ''
    guesses '(text, int64) with int64' e,t '"e," i "," i' ''
    guesses '1 repeated' k '"k" i "," i' 'k7,1'
    guesses '1 repeated' k 'i "," i' '59999,1'
    guesses '0 repeated' k 'i "," i' '-1,1' --index ordered
    guesses '(int64) with int64' k '(i > 10000 && i < 30000 ? "k,v,padding\n" : "") i "," i' ''
}

# repeats KEY_FORMAT VALUE_FORMAT KEY_COLUMNS: of rows scattered over many pieces, awk and load keep the same ones.
repeats() {
    awk -v key="$1" -v value="$2" -v header="$3" 'BEGIN {
        print header ",v,padding" >"t.csv"
        for (i = 0; i < 120000; i++) {
            k = sprintf(key, (i * 7919) % 5003, i % 9)
            printf "%s,%s,%040d\n", k, last[k] = sprintf(value, i), 0 >"t.csv"
        }
        for (k in last) print k >"keys"
        print header ",v"
        for (k in last) print k "," last[k]
    }' >wanted
    loads "$((120000 - $(wc -l <keys))) repeated" env HOTKEEL_THREADS=3 hotkeel load t.csv --key "$3" --value v -o t.hk
    prints 0 '' sh -c 'hotkeel get t.hk <keys | cmp - wanted'
}

test_repeated_keys() {
    repeats '%d.%d5' 'row %d' k
    repeats 'k%d-%d' '%d' k
    repeats 'e%d,%d' '%d.5' e,t
}

test_each_kind_of_table
test_examples
test_top
test_ordered_queries
# Starting CUDA takes most of a second for each command, and the rest is the same on any device.
if [ "${HOTKEEL_DEVICE:-}" = cpu ]; then
    test_demo
    test_arguments
    test_key_types
    test_values
    test_top_options
    test_choice_of_index
    test_floor_and_ceil
    test_ends_of_ranges
    test_aggregates
    test_ranges_of_many_pages
    test_files_as_people_save_them
    test_files_that_are_unclear
    test_rows_that_are_no_data
    test_remarks
    test_excerpts
    test_text_stays_text
    test_keys_from_standard_input
    test_large_files
    test_writing_while_reading
    test_repeated_keys
fi
echo "$failures failed"
[ "$failures" = 0 ]
