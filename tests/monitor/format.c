#include "monitor/format.h"
#include "monitor/support.h"

#include <locale.h>
#include <string.h>
#include <wchar.h>

static bool is_text_equal(struct evo_short_text actual, const char *expected)
{
    return strcmp(actual.text, expected) == 0;
}

TEST(format_name_preserves_printable_text_and_escapes_special_characters)
{
    CHECK(
        is_text_equal(evo_format_name("disque d'été 磁盘 💾 %s{}=,"), "disque d'été 磁盘 💾 %s{}=,"));
    CHECK(is_text_equal(evo_format_name("a\"b\\c\nd"), "a\\\"b\\\\c\\nd"));
    CHECK(is_text_equal(evo_format_name("\r\t\033[2J\x7f"), "?\?\?[2J?"));
    CHECK(is_text_equal(evo_format_name(""), ""));
}

TEST(each_byte_of_malformed_utf8_becomes_a_question_mark)
{
    static const char *const malformed[] = {
        "\x80",     "\xff",         "\xc3",         "\xe2\x82",         "\xc0\xa2",
        "\xc2\x9b", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80"};
    for (int i = 0; i < COUNT_OF(malformed); i++)
        CHECK(is_text_equal(evo_format_name(malformed[i]), &"????"[4 - strlen(malformed[i])]));
    CHECK(is_text_equal(evo_format_name("\xc3\""), "?\\\""));
}

/* Uses mbsrtowcs() as the reference UTF-8 decoder. */
static bool is_escaped_utf8_line(const char *text)
{
    wchar_t wide_text[sizeof(struct evo_short_text)];
    if (mbsrtowcs(wide_text, &text, sizeof wide_text / sizeof *wide_text, &(mbstate_t){0}) ==
        (size_t)-1)
        return false;
    for (const wchar_t *cursor = wide_text; *cursor; cursor++) {
        if (*cursor == '"' || *cursor < ' ' || (*cursor >= 0x7f && *cursor < 0xa0) ||
            *cursor > 0x10ffff)
            return false;
        if (*cursor == '\\' && (!*++cursor || !wcschr(L"\"\\n", *cursor)))
            return false;
    }
    return true;
}

TEST(format_name_returns_one_escaped_utf8_line_for_random_bytes)
{
    static const char special_bytes[] = "\"\\\n\x80\x9f\xa0\xbf\xc2\xe0\xed\xf0\xf4";
    locale_t utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    REQUIRE(utf8_locale);
    locale_t previous_locale = uselocale(utf8_locale);
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < 5000; iteration++) {
        char name[EVO_NAME_SIZE + 16] = "";
        uint64_t alphabet_size = 1 + harness_get_random(&rng_state) % (sizeof special_bytes - 1);
        for (size_t i = harness_get_random(&rng_state) % sizeof name; i-- > 0;) {
            uint64_t random_value = harness_get_random(&rng_state);
            name[i] = (char)(random_value % 8 ? special_bytes[(random_value >> 8) % alphabet_size]
                                              : (char)(random_value >> 8));
        }
        CHECK(is_escaped_utf8_line(evo_format_name(name).text));
    }
    uselocale(previous_locale);
    freelocale(utf8_locale);
}

TEST(format_seconds_is_exact_and_format_duration_scales_the_unit)
{
    CHECK(is_text_equal(evo_format_seconds(0), "0"));
    CHECK(is_text_equal(evo_format_seconds(1), "0.000000001"));
    CHECK(is_text_equal(evo_format_seconds(128000), "0.000128"));
    CHECK(is_text_equal(evo_format_seconds(100000000000), "100"));
    CHECK(is_text_equal(evo_format_seconds(UINT64_MAX), "18446744073.709551615"));
    CHECK(is_text_equal(evo_format_duration(0), "0.0 us"));
    CHECK(is_text_equal(evo_format_duration(999999), "999.9 us"));
    CHECK(is_text_equal(evo_format_duration(12500000), "12.5 ms"));
    CHECK(is_text_equal(evo_format_duration(UINT64_MAX), "18446744073.7 s"));
}

TEST(format_function_returns_file_and_offset_or_the_raw_address)
{
    CHECK(has_line(evo_format_function((uintptr_t)is_text_equal).text, "monitor\\+0x[0-9a-f]+"));
    CHECK(is_text_equal(evo_format_function(0x10), "0x10"));
}
