from django import template

from quotas.mirrors.faults import fault_sentences
from quotas.spelling import allowance_words, card_memory_words

register = template.Library()
register.filter(allowance_words)
register.filter(card_memory_words)


@register.simple_tag
def mirror_faults() -> list[str]:
    return list(fault_sentences())
