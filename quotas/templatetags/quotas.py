from django import template

from quotas.spelling import allowance_words, card_memory_words

register = template.Library()
register.filter(allowance_words)
register.filter(card_memory_words)
