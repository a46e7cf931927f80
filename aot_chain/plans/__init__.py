"""The search for a plan, which is a list of steps that the user's rules check in order.

tree                        every valid plan so far, with the rules' verdict on each step tried
step_formats, tools         how a step is written and read, and steps that are tool calls
checker                     turns steps and replies into rulings, and into the final answer
free_replies, step_by_step  the two drivers, which ask the model for steps
strategy                    which driver a model gets
tries                       what step-by-step mode tries next
"""
