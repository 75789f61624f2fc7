"""The names of months, which rise and fall with the calendar and are no topic.

In a language that is not here, a month's name still fails the rule that a topic has more than one word.
"""

_BY_LANGUAGE = {
    "en": "january february march april may june july august september october november december "
    "jan feb mar apr jun jul aug sep sept oct nov dec",
    "de": "januar februar märz mai juni juli oktober dezember",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "fr": "janvier février mars avril juin juillet août septembre octobre novembre décembre",
    "it": "gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre",
    "nl": "januari februari maart mei augustus",
    "pt": "janeiro fevereiro março maio junho julho setembro outubro novembro dezembro",
    "ru": "января февраля марта апреля мая июня июля августа сентября октября ноября декабря "
    "январе феврале марте апреле мае июне июле августе сентябре октябре ноябре декабре",
}
MONTHS = frozenset(" ".join(_BY_LANGUAGE.values()).split())
UNSPACED_MONTHS = (
    r"[\d一二三四五六七八九十]{1,2}月份?|มกราคม|กุมภาพันธ์|มีนาคม|เมษายน|พฤษภาคม|มิถุนายน"
    r"|กรกฎาคม|สิงหาคม|กันยายน|ตุลาคม|พฤศจิกายน|ธันวาคม"
)
