-- Ends a call.

return use('ending').apply
